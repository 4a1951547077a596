"""Private: the command line, which only parses arguments and prints."""
