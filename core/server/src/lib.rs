//! The Berth core: gRPC, REST and the threads that own the engines.

pub mod queue_file;
