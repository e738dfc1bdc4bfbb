"""What is stored where, and what still has to be made."""
