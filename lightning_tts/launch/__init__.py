"""Starting ranks and keeping them alive. Nothing here imports Lightning."""
