//! Keeps web pages from reading a loopback listener by pointing a name of their own at 127.0.0.1.

use std::net::IpAddr;

use axum::extract::Request;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use http::uri::Authority;
use http::{StatusCode, header};

use super::request::Failure;

pub(super) async fn require_local(request: Request, next: Next) -> Response {
    let written = request.headers().get(header::HOST);
    let written = written.and_then(|host| Authority::try_from(host.as_bytes()).ok());
    if written.as_ref().or(request.uri().authority()).is_none_or(|it| is_local(it.host())) {
        return next.run(request).await;
    }
    let why = "without --http-token-file, this listener answers only to localhost or an IP address";
    Failure(StatusCode::FORBIDDEN, why.to_owned()).into_response()
}

fn is_local(host: &str) -> bool {
    host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
}
