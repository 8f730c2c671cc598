//! Chooses clusters and divides replicas between them.
