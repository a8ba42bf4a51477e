//! TLS, with libpq's meanings of `sslmode`.

use std::fmt::Display;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::address::Parameters;
use crate::{Result, StoreError};

/// Takes the TLS parameters out, and leaves an `sslmode` that the driver knows.
pub(super) fn connector(parameters: &mut Parameters) -> Result<MakeRustlsConnect> {
    let [mode, root, certificate, key] =
        ["sslmode", "sslrootcert", "sslcert", "sslkey"].map(|key| parameters.remove(key));
    let (driver_mode, roots, checks_name) = match (mode.as_deref(), root.as_deref()) {
        // Anyone can get some certificate from a public authority, so those count only with the name.
        (Some("verify-full") | None, Some("system")) | (Some("verify-full"), None) => {
            ("require", Some(system_roots()), true)
        }
        (Some(_), Some("system")) => return Err(fault("sslrootcert", "`system` needs sslmode=verify-full")),
        (Some("verify-ca"), None) => {
            return Err(fault("sslmode", "`verify-ca` needs the authority's certificate in `sslrootcert`"));
        }
        (Some(mode @ ("require" | "verify-ca" | "verify-full")), root) => {
            ("require", root.map(roots_in).transpose()?, mode == "verify-full")
        }
        (Some("disable"), _) => ("disable", None, false),
        (None | Some("allow" | "prefer"), _) => ("prefer", None, false),
        _ => return Err(fault("sslmode", "use disable, prefer, require, verify-ca or verify-full")),
    };
    parameters.insert("sslmode".to_owned(), driver_mode.to_owned());

    let provider = crypto::aws_lc_rs::default_provider();
    let algorithms = provider.signature_verification_algorithms;
    let builder = ClientConfig::builder_with_provider(provider.into()).with_safe_default_protocol_versions();
    let builder = builder.map_err(|error| fault("sslmode", error))?;
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(Verifier {
        roots,
        checks_name,
        algorithms,
    }));
    let mut config = match (certificate, key) {
        (Some(certificate), Some(key)) => {
            let key = PrivateKeyDer::from_pem_file(key).map_err(|error| fault("sslkey", error))?;
            builder
                .with_client_auth_cert(certificates_in(&certificate, "sslcert")?, key)
                .map_err(|error| fault("sslkey", error))?
        }
        (None, None) => builder.with_no_client_auth(),
        _ => return Err(fault("sslcert", "give both `sslcert` and `sslkey`")),
    };
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    Ok(MakeRustlsConnect::new(config))
}

fn fault(parameter: &str, cause: impl Display) -> StoreError {
    StoreError(format!("`{parameter}` is not usable: {cause}"))
}

fn certificates_in(path: &str, parameter: &str) -> Result<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect)
        .map_err(|error| fault(parameter, format_args!("{path}: {error}")))
}

fn roots_in(path: &str) -> Result<RootCertStore> {
    certificates_in(path, "sslrootcert").map(to_roots)
}

fn system_roots() -> RootCertStore {
    to_roots(rustls_native_certs::load_native_certs().certs)
}

fn to_roots(certificates: Vec<CertificateDer<'static>>) -> RootCertStore {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    roots
}

#[derive(Debug)]
struct Verifier {
    roots: Option<RootCertStore>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

type Signed = std::result::Result<HandshakeSignatureValid, Error>;

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> std::result::Result<ServerCertVerified, Error> {
        if let Some(roots) = &self.roots {
            let certificate = ParsedCertificate::try_from(certificate)?;
            verify_server_cert_signed_by_trust_anchor(
                &certificate,
                roots,
                intermediates,
                now,
                self.algorithms.all,
            )?;
            if self.checks_name {
                verify_server_name(&certificate, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        by: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Signed {
        crypto::verify_tls12_signature(message, by, signed, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        by: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Signed {
        crypto::verify_tls13_signature(message, by, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
