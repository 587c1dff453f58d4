//! `--tls-client-san`: lets in only the clients whose certificates hold one of some names.

use std::str::FromStr;
use std::sync::Arc;

use rustls::client::danger::HandshakeSignatureValid;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{CertificateError, DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};
use webpki::EndEntityCert;

/// A subject alternative name.
#[derive(Clone, Debug)]
pub(crate) enum ClientName {
    /// A host name or an address. It is matched as a server's would be, wildcards included.
    Host(ServerName<'static>),
    /// Such as a SPIFFE id.
    Uri(String),
}

impl FromStr for ClientName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match ServerName::try_from(text) {
            Ok(host) => Ok(Self::Host(host.to_owned())),
            Err(_) if text.contains("://") => Ok(Self::Uri(text.into())),
            Err(_) => Err("it must be a host name, an IP address or a URI"),
        }
    }
}

/// Checks the names once `trust` has accepted the certificate.
#[derive(Debug)]
pub(super) struct NamedClients {
    pub(super) trust: Arc<dyn ClientCertVerifier>,
    pub(super) names: Vec<ClientName>,
}

impl ClientCertVerifier for NamedClients {
    fn verify_client_cert(
        &self,
        own: &CertificateDer,
        intermediates: &[CertificateDer],
        now: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        let verified = self.trust.verify_client_cert(own, intermediates, now)?;
        let own = EndEntityCert::try_from(own).map_err(|_| CertificateError::BadEncoding)?;
        let is_held = |name: &ClientName| match name {
            ClientName::Host(host) => own.verify_is_valid_for_subject_name(host).is_ok(),
            ClientName::Uri(uri) => own.valid_uri_names().any(|held| held == uri),
        };
        match self.names.iter().any(is_held) {
            true => Ok(verified),
            false => Err(CertificateError::NotValidForName.into()),
        }
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.trust.root_hint_subjects()
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.trust.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.trust.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.trust.supported_verify_schemes()
    }
}
