"""Plain torch models whose output for an utterance depends on neither its batch nor its padding."""
