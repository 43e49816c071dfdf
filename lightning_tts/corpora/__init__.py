"""One reader for each corpus layout. Readers open transcripts and audio headers, never samples."""
