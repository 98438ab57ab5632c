//! What the daemon needs of a BMC, whatever its protocol.
