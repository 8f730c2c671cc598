//! Berth against a real etcd and kube-apiserver. See docs/testing.md.

mod differential;
mod random;
