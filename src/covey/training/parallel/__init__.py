"""One run over several devices or hosts, and several seeds in one program."""
