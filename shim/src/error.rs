//! Why a shim cannot go on.

use berth_proto::client::describe;

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("cannot load the Kubernetes configuration: {0}")]
    Kubeconfig(String),
    #[error("cannot ask the API server: {0}")]
    Unreachable(String),
    /// The core will not have this shim's settings, such as its queue file.
    #[error("{0}")]
    Refused(String),
    #[error("another shim has taken over this cluster; only one may run without leader election")]
    Replaced,
    #[error("the session with the core failed: {0}")]
    Session(String),
}

impl From<tonic::Status> for Error {
    fn from(status: tonic::Status) -> Self {
        match status.code() {
            tonic::Code::InvalidArgument => Self::Refused(describe(&status)),
            _ => Self::Session(describe(&status)),
        }
    }
}
