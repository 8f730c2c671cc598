//! Keeps web pages from reading a loopback listener by pointing a name of their own at 127.0.0.1.

use std::net::IpAddr;

use axum::extract::Request;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use http::uri::Authority;
use http::{StatusCode, header};

use super::request::Failure;

pub(super) async fn require_local(request: Request, next: Next) -> Response {
    let is_allowed = match request.headers().get(header::HOST).filter(|host| !host.is_empty()) {
        // A browser may accept a name that this parser does not.
        Some(host) => Authority::try_from(host.as_bytes()).is_ok_and(|it| is_local(it.host())),
        None => request.uri().host().is_none_or(is_local),
    };
    if is_allowed {
        return next.run(request).await;
    }
    let why = "without --http-token-file, this listener answers only to localhost or an IP address";
    Failure(StatusCode::FORBIDDEN, why.to_owned()).into_response()
}

fn is_local(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
}
