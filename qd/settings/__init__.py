"""What an operator decides: limits, options, tokens, and the files and flags that they come from."""
