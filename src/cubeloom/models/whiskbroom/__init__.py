"""The linear machinery that every whiskbroom method shares."""
