//! A certificate authority in a temporary folder.

use std::path::PathBuf;

use berth_proto::client::ClientTls;
use berth_server::TlsFiles;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, SanType,
    date_time_ymd,
};
use tempfile::TempDir;

pub struct Authority {
    issuer: CertifiedIssuer<'static, KeyPair>,
    folder: TempDir,
}

impl Authority {
    pub fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "authority");
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let authority = Self { issuer, folder: TempDir::new().unwrap() };
        authority.write("ca.crt", &authority.issuer.pem());
        authority
    }

    pub fn certificate(&self) -> PathBuf {
        self.folder.path().join("ca.crt")
    }

    /// For a core on loopback that requires this authority's certificates.
    pub fn server(&self) -> TlsFiles {
        let (certificate, key) = self.issue(&named("127.0.0.1"));
        TlsFiles { certificate, key, client_ca: Some(self.certificate()) }
    }

    /// For a client with this DNS name or URI.
    pub fn client(&self, name: &str) -> ClientTls {
        self.client_of(&named(name))
    }

    pub fn expired_client(&self, name: &str) -> ClientTls {
        let mut params = named(name);
        params.not_after = date_time_ymd(2001, 1, 1);
        self.client_of(&params)
    }

    pub fn write(&self, name: &str, content: &str) -> PathBuf {
        let path = self.folder.path().join(name);
        std::fs::write(&path, content).unwrap();
        path
    }

    fn client_of(&self, params: &CertificateParams) -> ClientTls {
        let (certificate, key) = self.issue(params);
        ClientTls { ca: Some(self.certificate()), certificate: Some(certificate), key: Some(key) }
    }

    fn issue(&self, params: &CertificateParams) -> (PathBuf, PathBuf) {
        let key = KeyPair::generate().unwrap();
        let certificate = params.signed_by(&key, &self.issuer).unwrap();
        let number = self.folder.path().read_dir().unwrap().count();
        (
            self.write(&format!("{number}.crt"), &certificate.pem()),
            self.write(&format!("{number}.key"), &key.serialize_pem()),
        )
    }
}

fn named(name: &str) -> CertificateParams {
    if !name.contains("://") {
        return CertificateParams::new([name.to_owned()]).unwrap();
    }
    let mut params = CertificateParams::default();
    params.subject_alt_names.push(SanType::URI(name.try_into().unwrap()));
    params
}
