"""One file a code: facts in, words and a range out. Each file's docstring is the rule's page."""
