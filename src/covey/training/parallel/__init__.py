"""One run over several hosts, and several seeds in one program."""
