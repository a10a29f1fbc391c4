//! What needs kernel modules or changes the whole kernel, and so runs only in the guests.

use std::fs;
use std::io::Write;

use nix::mount::{MntFlags, MsFlags, mount, umount2};

use crate::rig::{Rig, assert_verdict, flows};

/// Not NFS's own, so that only the payload tells.
const PORT: u16 = 7777;

#[test]
fn the_kernels_nfs_is_bulk_from_its_first_call() {
    let (rig, folder) = (Rig::new(), tempfile::tempdir().unwrap());
    let daemon = rig.start("", &[]);
    let [control, export, mounted] =
        ["control", "export", "mounted"].map(|name| folder.path().join(name));
    [&control, &export, &mounted].iter().for_each(|path| fs::create_dir(path).unwrap());
    let flags = MsFlags::empty();

    // What rpc.nfsd and rpc.mountd would write. The flags are insecure, no_subtree_check and fsid.
    let serve = || {
        mount(Some("nfsd"), &control, Some("nfsd"), flags, None::<&str>)?;
        let (client, export, never) = (rig.node.address, export.display(), i32::MAX);
        for (cache, entry) in [
            ("auth.unix.ip", format!("nfsd {client} {never} lab\n")),
            ("nfsd.export", format!("lab {export} {never} {} 0 0 0\n", 0x2402)),
            ("nfsd.fh", format!("lab 1 \\x00000000 {never} {export}\n")),
        ] {
            fs::write(format!("/proc/thread-self/net/rpc/{cache}/channel"), entry)?;
        }
        for (file, value) in [
            ("versions", "-3 +4".into()),
            ("nfsv4gracetime", "10".into()),
            ("portlist", format!("tcp {PORT}")),
            ("threads", "1".into()),
        ] {
            fs::write(control.join(file), value + "\n")?;
        }
        Ok(())
    };
    rig.peer.netns.enter(serve).unwrap();
    let options = format!(
        "vers=4.2,soft,timeo=1200,addr={},port={PORT},clientaddr={}",
        rig.peer.address, rig.node.address
    );
    let attach = || Ok(mount(Some("peer:/"), &mounted, Some("nfs4"), flags, Some(&*options))?);
    rig.node.netns.enter(attach).unwrap();

    let mut file = fs::File::create(mounted.join("checkpoint")).unwrap();
    file.write_all(&vec![7; 1_000_000]).and_then(|()| file.sync_all()).unwrap();
    // A mount may open further connections, to probe the server.
    let written =
        flows(&daemon).into_iter().find(|flow| flow["bytes"]["egress"].as_u64() > Some(1_000_000));
    let flow = written.unwrap();
    assert!(
        flow["lane"] == "bulk" && flow["reason"] == "nfs" && flow["recognised_at"] == 1,
        "{flow}"
    );

    // A mount that is older than the daemon is known by its next call.
    drop(daemon);
    let daemon = rig.start("", &[]);
    file.write_all(&[7]).and_then(|()| file.sync_all()).unwrap();
    assert_verdict(&daemon, PORT, "bulk", "nfs");

    drop(file);
    umount2(&mounted, MntFlags::MNT_DETACH).unwrap();
    fs::write(control.join("threads"), "0\n").unwrap();
    umount2(&control, MntFlags::MNT_DETACH).unwrap();
}

#[test]
fn flows_in_geneve_have_lanes_of_their_own() {
    crate::devices::assert_inner_flows_are_told_apart("geneve", |other| {
        format!("remote {}", other.address)
    });
}
