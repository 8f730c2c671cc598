//! The Berth core: gRPC, REST and the threads that own the engines.
