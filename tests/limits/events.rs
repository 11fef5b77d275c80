//! Events, which any accepted minion can have the master pass on.

use std::io::Write;
use std::os::unix::net::UnixListener;

use saltward_tests::{Folder, files, public_key, wait_until};

use crate::{MIB, capped_site, memory_taken};

/// An event of `id` whose data also has a list of that many nulls, of one byte each.
fn frame(id: &str, nulls: usize) -> Vec<u8> {
    let mut body = format!("salt/job/1/ret/{id}\n\n").into_bytes();
    body.push(0x82);
    for text in ["id", id, "return"] {
        rmpv::encode::write_value(&mut body, &text.into()).unwrap();
    }
    body.push(0xdd);
    body.extend(u32::try_from(nulls).unwrap().to_be_bytes());
    body.resize(body.len() + nulls, 0xc0);

    let entries = vec![("head".into(), rmpv::Value::Map(Vec::new())), ("body".into(), body.into())];
    let mut frame = Vec::new();
    rmpv::encode::write_value(&mut frame, &rmpv::Value::Map(entries)).unwrap();
    frame
}

/// The test stands in for the master, whose Python would need gigabytes for such events.
#[test]
fn an_event_of_any_size_costs_little_memory_and_the_next_is_still_heard() {
    let site = capped_site("");
    let events = [("web1", MIB / 2), ("web2", 60 * MIB), ("web3", 80 * MIB), ("web4", 0)];
    for (number, (id, _)) in events.iter().enumerate() {
        site.master.place(Folder::Accepted, id, &public_key(number));
        site.server.wait_for_state(id, "unmanaged");
        assert_eq!(site.server.last_seen(id), None);
    }
    let sockets = site.master.root.join("var/run/salt/master");
    files::make_dir(&sockets);
    let (mut bus, _) = UnixListener::bind(sockets.join("master_event_pub.ipc")).unwrap().accept().unwrap();

    let taken = memory_taken(&site, || {
        for (id, nulls) in events {
            bus.write_all(&frame(id, nulls)).unwrap();
            wait_until(&format!("{id} to be seen"), || site.server.last_seen(id).is_some());
        }
    });
    assert!(taken < 16 * MIB);
}
