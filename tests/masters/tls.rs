//! What psql connects to, saltward connects to, or it says why not.

use saltward_tests::postgres::PASSWORD;
use saltward_tests::{Output, Postgres, Site, run};

use crate::pair::with_database;

/// `self`, `root`, `signed`, `middle` and `chained` are made as in PostgreSQL's manual. The rest share keys.
const CERTIFICATES: &str = r#"
openssl req -new -x509 -days 365 -nodes -text -out self.crt -keyout self.key -subj /CN=localhost
printf '[ca]\nbasicConstraints=critical,CA:TRUE\n[fenced]\nbasicConstraints=critical,CA:TRUE
nameConstraints=critical,permitted;DNS:example.com\n[named]\nsubjectAltName=DNS:db.example.com
[plain]\nbasicConstraints=CA:FALSE\n' > kinds
sign() {
    name=$1 subject=$2 key=$3 issuer=$4; shift 4
    cp $key.key $name.key
    openssl req -new -text -key $name.key -subj /CN=$subject -out $name.csr
    if [ $issuer = $name ]; then by="-signkey $name.key"; else by="-CA $issuer.crt -CAkey $issuer.key -CAcreateserial"; fi
    openssl x509 -req -in $name.csr -text -days 365 $by -out $name.crt "$@"
}
kind='-extfile kinds -extensions'
sign root root ca root $kind ca
sign signed localhost self root
sign middle middle other-ca root $kind ca
sign chained localhost db middle; cat middle.crt >> chained.crt; cat root.crt middle.crt > both.crt
sign impostor root other-ca impostor $kind ca
sign plain localhost db root $kind plain
sign named localhost db root $kind named
sign marked localhost db root $kind ca
sign fence fence ca fence $kind fenced
sign fenced localhost db fence $kind plain
sign old-self localhost db old-self $kind ca -days 0
sign old localhost db root -days 0
sign client saltward db root
sign old-client saltward db root -days 0
sign stranger saltward db middle
sign other-user other db root"#;

struct Bench {
    site: Site,
    database: Postgres,
}

impl Bench {
    #[track_caller]
    fn new() -> Option<Self> {
        let mut site = Site::offline("");
        let database = Postgres::start(&site.master.sandbox)?;
        site.server.stop();
        database.shell(CERTIFICATES);
        Some(Self { site, database })
    }

    fn serve(&self, name: &str) {
        self.database
            .reconfigure(&format!("ssl_cert_file = '../{name}.crt'\nssl_key_file = '../{name}.key'"));
    }

    /// Whether psql connects, and what saltward says. In `options`, `@` is the certificates' folder.
    fn connect(&self, host: &str, options: &str) -> (bool, Output) {
        let options = options.replace('@', &format!("{}/", self.database.dir.display()));
        let url = format!(
            "postgres://saltward@{host}:{}/saltward?sslmode=verify-full&{options}",
            self.database.port
        );
        self.site.server.configure(&with_database(&url, ""));
        let output = run(self.site.server.command("migrate").env("PGPASSWORD", PASSWORD));
        (self.database.lets_psql_in(&url), output)
    }

    #[track_caller]
    fn both_connect(&self, host: &str, options: &str) {
        let (psql, saltward) = self.connect(host, options);
        saltward.succeeds();
        assert!(psql, "psql is refused");
    }

    #[track_caller]
    fn both_fail(&self, host: &str, options: &str) -> Output {
        let (psql, saltward) = self.connect(host, options);
        assert!(!psql, "psql connects");
        saltward.fails(78)
    }

    #[track_caller]
    fn only_psql_connects(&self, host: &str, options: &str) -> Output {
        let (psql, saltward) = self.connect(host, options);
        assert!(psql, "psql is refused");
        saltward.fails(78)
    }
}

#[test]
fn the_databases_certificate_is_judged_as_psql_judges_it() {
    let Some(bench) = Bench::new() else { return };
    bench.serve("self");
    bench.both_connect("localhost", "sslrootcert=@self.crt");
    bench.both_fail("127.0.0.1", "sslrootcert=@self.crt").says("is for localhost, not for 127.0.0.1");
    bench.both_connect("127.0.0.1", "sslrootcert=@self.crt&sslmode=verify-ca");
    bench.both_fail("localhost", "sslrootcert=@root.crt&sslmode=verify-ca").says("is self-signed");
    bench.both_fail("localhost", "sslmode=verify-ca").says("needs sslrootcert");
    bench.only_psql_connects("127.0.0.1", "sslrootcert=@self.crt&sslmode=require").says("not for 127.0.0.1");
    bench.only_psql_connects("localhost", "sslmode=require").says("is self-signed");
    bench.serve("old-self");
    bench.both_fail("localhost", "sslrootcert=@old-self.crt").says("expired at");

    let root = "sslrootcert=@root.crt";
    for name in ["signed", "plain"] {
        bench.serve(name);
        bench.both_connect("localhost", root);
        bench.both_fail("127.0.0.1", root).says("is for localhost, not for 127.0.0.1");
        bench.both_fail("localhost", "sslrootcert=@impostor.crt").says("CN=root, which is not a trusted CA");
    }
    bench.serve("old");
    bench.both_fail("localhost", &format!("{root}&sslmode=verify-ca")).says("expired at");
    bench.serve("named");
    bench.both_fail("localhost", root).says("is for db.example.com, not for localhost");
    bench.both_connect("localhost", &format!("{root}&sslmode=verify-ca"));
    bench.serve("chained");
    bench.both_connect("localhost", "sslrootcert=@both.crt");
    // From 3.2 OpenSSL makes no certificate of version 1.
    if bench.database.shell("openssl x509 -in chained.crt -noout -text").mentions("Version: 1") {
        bench.only_psql_connects("localhost", root).says("version 1").says("Add that CA");
    }
    bench.serve("marked");
    bench.only_psql_connects("localhost", root).says("CA:FALSE");
    bench.serve("fenced");
    bench.only_psql_connects("localhost", "sslrootcert=@fence.crt").says("name constraints");

    bench.database.reconfigure("ssl_max_protocol_version = 'TLSv1.2'");
    bench.serve("signed");
    bench.both_connect("localhost", root);
    bench.database.reconfigure("ssl = off");
    bench.both_fail("localhost", root).says("offers no TLS").says("sslmode=disable");
}

#[test]
fn a_client_certificate_signs_in_or_its_fault_is_named() {
    let Some(bench) = Bench::new() else { return };
    bench.database.shell("sed -i s/scram-sha-256/cert/ data/pg_hba.conf");
    bench.database.reconfigure("ssl_ca_file = '../root.crt'");
    let with = |name: &str| format!("sslrootcert=@ca.pem&sslcert=@{name}.crt&sslkey=@{name}.key");
    bench.both_connect("127.0.0.1", &with("client"));
    bench
        .both_fail("127.0.0.1", "sslrootcert=@ca.pem")
        .says("requires a valid client certificate")
        .says("sslcert=");
    for (options, cause) in [
        (with("stranger"), "does not trust the CA of saltward's client certificate"),
        (with("old-client"), "client certificate has expired"),
        (with("other-user"), "certificate authentication failed"),
        (with("client").replace("client.key", "self.key"), "is not the key of"),
        (with("client").replace("&sslkey=@client.key", ""), "both sslcert and sslkey"),
    ] {
        bench.both_fail("127.0.0.1", &options).says(cause);
    }
}
