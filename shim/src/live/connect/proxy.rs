//! Which proxy leads to the API server.

use http::Uri;
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use kube::config::Kubeconfig;

const LOOPBACK: &str = "localhost,127.0.0.0/8,::1";
const EVERY_HOST: &str = "*,0.0.0.0/0,::/0";

/// The cluster's `proxy-url`, or else the environment's proxy if `NO_PROXY` does not exempt the server.
pub(super) fn choose(
    file: &Kubeconfig,
    server: &Uri,
    environment: impl Fn(&str) -> Option<String>,
) -> Result<Option<Intercept>, String> {
    let read = |name: &str| {
        let spellings = [name.to_owned(), name.to_lowercase()];
        spellings.iter().find_map(|name| environment(name).filter(|value| !value.is_empty()))
    };
    let variable = if server.scheme_str() == Some("http") { "HTTP_PROXY" } else { "HTTPS_PROXY" };
    let (source, url, exempt) = match (proxy_url(file), read(variable)) {
        (Some(url), _) => ("proxy-url", url, String::new()),
        (_, Some(url)) => {
            (variable, url, exemptions(&read("NO_PROXY").unwrap_or_default(), server))
        }
        _ => return Ok(None),
    };
    let through = |exempt| Matcher::builder().all(&url).no(exempt).build().intercept(server);
    let is_supported = |proxy: Intercept| {
        is_socks(&proxy) || matches!(proxy.uri().scheme_str(), Some("http" | "https"))
    };
    if !through("").is_some_and(is_supported) {
        // The URL may hold a password.
        return Err(format!("{source} is not the URL of an http, https or socks5 proxy"));
    }
    Ok(through(&exempt))
}

pub(super) fn is_socks(proxy: &Intercept) -> bool {
    matches!(proxy.uri().scheme_str(), Some("socks5" | "socks5h"))
}

fn proxy_url(file: &Kubeconfig) -> Option<String> {
    let context =
        file.contexts.iter().find(|it| Some(&it.name) == file.current_context.as_ref())?;
    let name = &context.context.as_ref()?.cluster;
    let cluster = file.clusters.iter().find(|it| it.name == *name)?.cluster.as_ref()?;
    cluster.proxy_url.clone().filter(|url| !url.is_empty())
}

/// Rewrites Go's `NO_PROXY` as curl's, which has no ports, no `*.` and no exemption for loopback.
fn exemptions(no_proxy: &str, server: &Uri) -> String {
    let usual_port = if server.scheme_str() == Some("http") { 80 } else { 443 };
    let port = format!(":{}", server.port_u16().unwrap_or(usual_port));
    let hosts = no_proxy.split(',').map(|entry| match entry.trim() {
        "*" => EVERY_HOST,
        entry => entry.strip_suffix(&port).unwrap_or(entry).trim_matches(['*', '[', ']']),
    });
    hosts.chain([LOOPBACK]).collect::<Vec<_>>().join(",")
}
