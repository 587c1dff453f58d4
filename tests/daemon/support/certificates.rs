use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, IsCa, KeyPair,
    SanType,
};

pub(crate) struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    pub(crate) fn new() -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, "test authority");
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    pub(crate) fn pem(&self) -> String {
        self.0.pem()
    }

    /// A certificate for loopback, and its key.
    pub(crate) fn issue(&self) -> (String, String) {
        self.issue_for("127.0.0.1")
    }

    pub(crate) fn issue_for(&self, name: &str) -> (String, String) {
        // The only curve that Envoy accepts by default.
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        let mut params = CertificateParams::new([name.into()]).unwrap();
        params.distinguished_name.push(DnType::CommonName, name);
        if name.contains("://") {
            params.distinguished_name = DistinguishedName::new();
            params.subject_alt_names = vec![SanType::URI(name.try_into().unwrap())];
        }
        (params.signed_by(&key, &self.0).unwrap().pem(), key.serialize_pem())
    }
}
