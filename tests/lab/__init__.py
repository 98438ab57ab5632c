"""A site in miniature on loopback, for scripts/try and the tests of the install and the wipe."""
