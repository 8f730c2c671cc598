//! A release's certificate authority, whether Berth made it or Helm did.

use std::time::Duration;

use jiff::Timestamp;
use jiff::tz::TimeZone;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, DnValue, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair, KeyUsagePurpose, PublicKeyData, SignatureAlgorithm, SigningKey,
};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::{RootCertStore, SignatureScheme};
use tower::BoxError;

use super::crypto;

const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
const AUTHORITY_YEARS: u32 = 10;
const CERTIFICATE_YEARS: u32 = 5;

/// A certificate and its key, in PEM.
pub(super) struct Pair {
    pub certificate: String,
    pub key: String,
}

pub(super) struct Authority {
    /// The whole of its subject.
    pub name: String,
    pub pair: Pair,
}

impl Authority {
    pub fn generate(name: &str) -> Result<Pair, BoxError> {
        let mut params = params(name, Vec::new(), AUTHORITY_YEARS)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages.push(KeyUsagePurpose::KeyCertSign);
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        Ok(Pair { certificate: params.self_signed(&key)?.pem(), key: key.serialize_pem() })
    }

    /// Makes a certificate for a server and a client with these DNS names.
    pub fn issue(&self, subject: &str, names: &[String]) -> Result<Pair, BoxError> {
        let own = params(&self.name, Vec::new(), AUTHORITY_YEARS)?;
        let issuer = Issuer::new(own, Signer::read(&self.pair.key)?);
        let mut params = params(subject, names.to_vec(), CERTIFICATE_YEARS)?;
        params.extended_key_usages =
            vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?;
        let certificate = params.signed_by(&key, &issuer)?.pem();
        self.verify(&certificate, names)?;
        Ok(Pair { certificate, key: key.serialize_pem() })
    }

    /// Passes a certificate of this authority that has all these names and is under a year old.
    pub fn verify(&self, certificate: &str, names: &[String]) -> Result<(), BoxError> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_slice(self.pair.certificate.as_bytes())?)?;
        let verifier =
            WebPkiServerVerifier::builder_with_provider(roots.into(), crypto()).build()?;
        let certificate = CertificateDer::from_pem_slice(certificate.as_bytes())?;
        let later = Duration::from_secs(UnixTime::now().as_secs()) + YEAR * (CERTIFICATE_YEARS - 1);
        let later = UnixTime::since_unix_epoch(later);
        for name in names {
            // Any host stands for those of a wildcard.
            let host = name.replace('*', "any").try_into()?;
            verifier.verify_server_cert(&certificate, &[], &host, &[], later)?;
        }
        Ok(())
    }
}

fn params(subject: &str, names: Vec<String>, years: u32) -> Result<CertificateParams, BoxError> {
    let mut params = CertificateParams::new(names)?;
    // As Helm encodes it, since a verifier compares an issuer's name byte for byte.
    let subject = DnValue::PrintableString(subject.try_into()?);
    params.distinguished_name.push(DnType::CommonName, subject);
    params.key_usages.push(KeyUsagePurpose::DigitalSignature);
    // From yesterday, for clocks that are behind.
    let day = Timestamp::now().to_zoned(TimeZone::UTC).date().yesterday()?;
    let [month, date] = [day.month(), day.day()].map(i8::unsigned_abs);
    params.not_before = rcgen::date_time_ymd(day.year().into(), month, date);
    params.not_after = params.not_before + YEAR * years;
    Ok(params)
}

/// Signs through rustls, because rcgen does not read the PKCS #1 keys that Helm makes.
struct Signer(Box<dyn rustls::sign::Signer>);

impl Signer {
    fn read(pem: &str) -> Result<Self, BoxError> {
        let key = PrivateKeyDer::from_pem_slice(pem.as_bytes())?;
        let schemes = [SignatureScheme::ECDSA_NISTP256_SHA256, SignatureScheme::RSA_PKCS1_SHA256];
        let signer = crypto().key_provider.load_private_key(key)?.choose_scheme(&schemes);
        Ok(Self(signer.ok_or("the authority's key is neither RSA nor P-256")?))
    }
}

impl SigningKey for Signer {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        self.0.sign(message).map_err(|_| rcgen::Error::RemoteKeyError)
    }
}

impl PublicKeyData for Signer {
    /// An issuer's is needed only for a key identifier, and the certificates have none.
    fn der_bytes(&self) -> &[u8] {
        &[]
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        match self.0.scheme() {
            SignatureScheme::RSA_PKCS1_SHA256 => &rcgen::PKCS_RSA_SHA256,
            _ => &rcgen::PKCS_ECDSA_P256_SHA256,
        }
    }
}
