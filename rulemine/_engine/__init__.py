"""The in-memory searches and support counting, their scheduler, and the protocol of the mining backends."""
