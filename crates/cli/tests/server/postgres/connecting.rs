//! URLs, variables, TLS and schemas.

use fermata_testbed::{PASSWORD, Postgres, Scratch};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use super::{new_database, node};
use crate::commands::{fails, succeeds};
use crate::harness::*;
use crate::lifecycle::refusal_to_serve;

fn at(location: String) -> std::sync::Arc<Store> {
    let mut scratch = Scratch::file();
    scratch.location = location;
    Store::at(scratch)
}

#[test]
fn the_standard_variables_complete_a_url_and_the_tables_keep_to_their_schema() {
    let (database, other) = new_database();
    let mut command = fermata();
    let port = database.port.to_string();
    command.envs([
        ("PGHOST", "127.0.0.1"),
        ("PGPORT", &port),
        ("PGUSER", "fermata"),
        ("PGPASSWORD", PASSWORD),
        ("PGDATABASE", "postgres"),
    ]);
    Server::on(at("postgres://".to_owned()), command, &[]).get("/settings").ok();
    assert_eq!(other.execute("SELECT DISTINCT schemaname FROM pg_stat_user_tables"), "fermata");
}

#[test]
fn the_password_is_never_shown() {
    let (database, _) = new_database();
    let url = database.url();
    for (location, cause) in [
        (url.replace(PASSWORD, "not-the-throwaway"), "password authentication failed"),
        (format!("{url}_missing"), "does not exist"),
        (format!("{url}?sslmode=require"), "does not support TLS"),
        (format!("{url}?colour=red"), "colour"),
        (url.replace("postgres://", "postgress://"), "postgres://user@host"),
        (format!("host=127.0.0.1 password={PASSWORD}"), "postgres://user@host"),
    ] {
        let refusal = refusal_to_serve(&at(location), &[]);
        mentions(&refusal, &[cause]);
        assert!(!refusal.to_string().contains("throwaway"), "{refusal}");
    }
    let help = fermata().args(["serve", "--help"]).env("FERMATA_STORE", url).output().unwrap();
    assert_eq!(String::from_utf8(help.stdout).unwrap(), succeeds(&["serve", "--help"]));
}

#[test]
fn a_schema_that_is_newer_or_not_ours_is_refused() {
    let (database, store) = new_database();
    drop(node(&store));
    store.execute("UPDATE format SET version = 999; CREATE TABLE public.recipes (name text)");
    mentions(&refusal_to_serve(&store, &[]), &["upgrade Fermata"]);
    mentions(
        &refusal_to_serve(&at(format!("{}?schema=public", database.url())), &[]),
        &["another program's"],
    );
}

#[test]
fn each_sslmode_checks_what_it_says() {
    let authority = || {
        let mut parameters = CertificateParams::default();
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        parameters.distinguished_name.push(DnType::CommonName, "Test authority");
        CertifiedIssuer::self_signed(parameters, KeyPair::generate().unwrap()).unwrap()
    };
    let (ours, stranger, key) = (authority(), authority(), KeyPair::generate().unwrap());
    let certificate =
        CertificateParams::new(["localhost".to_owned()]).unwrap().signed_by(&key, &ours).unwrap();
    let only_tls = "hostssl all all 127.0.0.1/32 scram-sha-256";
    let files = [
        ("server.crt", &*certificate.pem()),
        ("server.key", &key.serialize_pem()),
        ("pg_hba.conf", only_tls),
    ];
    let database = Postgres::start_with("ssl = on", &files).unwrap();
    let folder = TempDir::new().unwrap();
    let [ours, stranger] = [("ours", ours), ("stranger", stranger)].map(|(name, authority)| {
        std::fs::write(folder.path().join(name), authority.pem()).unwrap();
        format!("&sslrootcert={}", folder.path().join(name).display())
    });

    let (by_number, by_name) = (database.url(), database.url().replace("127.0.0.1", "localhost"));
    for (url, mode, root, refusal) in [
        (&by_number, "disable", "", Some("no encryption")),
        (&by_number, "prefer", "", None),
        (&by_number, "require", "", None),
        (&by_number, "require", &stranger, Some("certificate")),
        (&by_number, "verify-ca", &ours, None),
        (&by_number, "verify-full", &ours, Some("not valid for name")),
        (&by_name, "verify-full", &ours, None),
        (&by_name, "verify-full", "", Some("certificate")),
    ] {
        let location = format!("{url}?sslmode={mode}{root}");
        match refusal {
            Some(cause) => {
                mentions(&fails(&["serve", "--listen", "127.0.0.1:0", "--store", &location]), &[cause])
            }
            None => _ = node(&at(location)).get("/settings").ok(),
        }
    }
}
