//! TLS for the API's TCP listener, on which every client needs a certificate.

use std::path::Path;
use std::pin::Pin;

use config::{Api, Diagnostic};
use openssl::error::ErrorStack;
use openssl::ssl::{Ssl, SslAcceptor, SslFiletype, SslMethod, SslVerifyMode};
use openssl::x509::X509Name;
use tokio::net::TcpStream;
use tokio_openssl::SslStream;

/// It reads files, and so may block.
pub fn acceptor(api: &Api) -> Result<SslAcceptor, Diagnostic> {
    let refuse = |key: &'static str, file: &Path| {
        let file = file.display().to_string();
        move |errors: ErrorStack| {
            let reason =
                errors.errors().first().and_then(|own| own.reason()).unwrap_or("it cannot be read");
            let cure = format!("give `api.{key}` a PEM file that the target's user can read");
            Diagnostic::new(format!("cannot use {file}: {reason}"), cure)
        }
    };
    let certificate = refuse("certificate_file", &api.certificate_file);
    let mut builder =
        SslAcceptor::mozilla_intermediate_v5(SslMethod::tls_server()).map_err(&certificate)?;
    builder.set_certificate_chain_file(&api.certificate_file).map_err(&certificate)?;
    (builder
        .set_private_key_file(&api.key_file, SslFiletype::PEM)
        .and_then(|()| builder.check_private_key()))
    .map_err(refuse("key_file", &api.key_file))?;
    let authorities = refuse("client_ca_file", &api.client_ca_file);
    builder.set_ca_file(&api.client_ca_file).map_err(&authorities)?;
    builder.set_client_ca_list(
        X509Name::load_client_ca_file(&api.client_ca_file).map_err(&authorities)?,
    );
    builder.set_verify(SslVerifyMode::PEER | SslVerifyMode::FAIL_IF_NO_PEER_CERT);
    // Without it, a client that tries to resume a session is refused.
    builder.set_session_id_context(b"nvmeofd").map_err(&certificate)?;
    Ok(builder.build())
}

/// Returns the stream, and the subject of the client's certificate.
pub async fn accept(
    acceptor: &SslAcceptor,
    stream: TcpStream,
) -> Result<(SslStream<TcpStream>, String), openssl::ssl::Error> {
    let mut stream = SslStream::new(Ssl::new(acceptor.context())?, stream)?;
    Pin::new(&mut stream).accept().await?;
    let subject = stream.ssl().peer_certificate().map(|own| format!("{:?}", own.subject_name()));
    Ok((stream, subject.unwrap_or_default().replace('"', "")))
}
