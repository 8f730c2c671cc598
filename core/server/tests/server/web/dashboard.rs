//! The dashboard, in a real browser.

use std::path::Path;

use super::*;

#[tokio::test]
async fn every_file_is_served_under_a_policy_that_runs_nothing_else() {
    let core = web_core(Security::default()).await;
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("dashboard/src");
    for folder in ["", "views/"] {
        for file in source.join(folder).read_dir().unwrap().map(Result::unwrap) {
            let path = match file.file_name().to_str().unwrap() {
                "views" | "types.d.ts" => continue,
                "index.html" => "/".to_owned(),
                name => format!("/dashboard/{folder}{name}"),
            };
            let response = get(&core, &path).await;
            assert_eq!(*response.body(), std::fs::read_to_string(file.path()).unwrap(), "{path}");
            let policy = response.headers()["content-security-policy"].to_str().unwrap();
            assert!(policy.starts_with("default-src 'none'; script-src 'self';"));
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Node.js and Chromium: run scripts/test-monitoring"]
async fn chromium_shows_every_view_with_markup_as_text() {
    let token = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&token, "open-sesame").unwrap();
    let security = Security { http_token: Some(token.path().into()), ..Security::default() };
    let site = Site::on(web_core(security).await).await;
    site.decide_a_placement().await;
    let mut driver = tokio::process::Command::new("node");
    driver.arg("test/drive.js").args([&url(&site.core, "/"), "open-sesame", MARKUP]);
    driver.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("dashboard"));
    assert!(driver.status().await.expect("node is on the PATH").success());
}
