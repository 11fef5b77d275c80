//! This machine's TPM 2.0: its endorsement key, and answering the server's challenge.

mod device;

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use device::{Auth, Device, Handle, Reply};
use saltward_base::{Errands, Kind, Result};
use saltward_proto::tpm::{Activation, AskChallenge, Credential, EndorsementKey, SHA256, Witness, sized};
use saltward_proto::{KeyId, MinionId, proof};

use crate::client::Client;

pub const USUAL_DEVICE: &str = "/dev/tpmrm0";

/// A chip can take a minute to make an RSA key.
static CALLS: LazyLock<Errands> = LazyLock::new(|| Errands::new("the TPM", Duration::from_secs(100)));

/// Where the endorsement key usually stays once it has been made.
const PERSISTENT_KEY: Handle = 0x8101_0001_u32.to_be_bytes();
const ENDORSEMENT_HIERARCHY: Handle = 0x4000_000b_u32.to_be_bytes();
const NULL_HIERARCHY: Handle = 0x4000_0007_u32.to_be_bytes();

/// The TCG's template for an RSA-2048 endorsement key, up to its modulus.
const TEMPLATE: &[u8] = &[
    0x00, 0x01, 0x00, 0x0b, // RSA, named by SHA-256
    0x00, 0x03, 0x00, 0xb2, // It only decrypts, never leaves this TPM, and is used by a policy
    0x00, 0x20, // That policy: the endorsement hierarchy's password
    0x83, 0x71, 0x97, 0x67, 0x44, 0x84, 0xb3, 0xf8, 0x1a, 0x90, 0xcc, 0x8d, 0x46, 0xa5, 0xd7, 0x24, 0xfd,
    0x52, 0xd7, 0x6e, 0x06, 0x52, 0x0b, 0x64, 0xf2, 0xa1, 0xda, 0x1b, 0x33, 0x14, 0x69, 0xaa, //
    0x00, 0x06, 0x00, 0x80, 0x00, 0x43, // AES-128 in CFB mode
    0x00, 0x10, 0x08, 0x00, 0x00, 0x00, 0x00, 0x00, // No scheme, 2048 bits, the usual exponent
];

/// The hash of the endorsement key, by which an operator registers this TPM.
pub async fn id(path: &Path) -> Result<KeyId> {
    open(path).await.map(|tpm| tpm.id)
}

/// Proves the TPM for an enrolment of `id` with `key`. `None` if the server is too old for that.
pub async fn prove(
    path: &Path,
    client: &Client,
    id: &MinionId,
    pin: KeyId,
    key: KeyId,
) -> Result<Option<Activation>> {
    let mut tpm = open(path).await?;
    let challenge =
        match client.send(&AskChallenge { id: id.clone(), pin, endorsement_key: tpm.key.clone() }).await {
            Err(failure) if failure.code == "no-such-route" => return Ok(None),
            challenge => challenge?,
        };
    let witness = Witness::of(&proof::audience(pin, Some(id), key));
    let activate = move || {
        let answer = hex::encode(tpm.activate(&witness, &challenge.credential)?).into();
        Ok(Some(Activation { tpm: tpm.id, issued: challenge.issued, answer }))
    };
    CALLS.run(activate).await
}

async fn open(path: &Path) -> Result<Tpm> {
    let path = path.to_owned();
    CALLS.run(|| Tpm::open(path)).await
}

struct Tpm {
    device: Device,
    handle: Handle,
    key: EndorsementKey,
    id: KeyId,
}

impl Tpm {
    fn open(path: PathBuf) -> Result<Self> {
        let mut device = Device::open(path)?;
        let kept = device.send(device::READ_PUBLIC, &[PERSISTENT_KEY], &[], &[]).ok().and_then(key_in);
        let (handle, key) = match kept {
            Some(key) => (PERSISTENT_KEY, Some(key)),
            None => make_key(&mut device)?,
        };
        let unusable = || {
            Kind::Config
                .because("bad-tpm", "the TPM gave no RSA-2048 endorsement key")
                .next("Check that it is a TPM 2.0.")
        };
        let (key, id) = key.and_then(|key| Some((key.clone(), key.id()?))).ok_or_else(unusable)?;
        Ok(Self { device, handle, key, id })
    }

    fn activate(&mut self, witness: &Witness, credential: &Credential) -> Result<Vec<u8>> {
        let (device, none) = (&mut self.device, &sized(&[])[..]);
        let (sensitive, public) = (sized(&witness.sensitive_area()), sized(&witness.public_area()));
        let witness =
            device.send(device::LOAD_EXTERNAL, &[], &[], &[&sensitive, &public, &NULL_HIERARCHY])?.handle;

        // A policy session, with no salt and no encryption.
        let (nonce, kind) = (sized(&rand::random::<[u8; 16]>()), [0x01, 0x00, 0x10]);
        let session = device
            .send(device::START_SESSION, &[NULL_HIERARCHY; 2], &[], &[&nonce, none, &kind, &SHA256])?
            .handle;
        let policy = [ENDORSEMENT_HIERARCHY, session];
        device.send(device::POLICY_SECRET, &policy, &[Auth::NO_PASSWORD], &[none, none, none, &[0; 4]])?;

        let (blob, seed) = (sized(&credential.blob), sized(&credential.seed));
        let auths = [Auth::NO_PASSWORD, Auth(session)];
        let reply =
            device.send(device::ACTIVATE_CREDENTIAL, &[witness, self.handle], &auths, &[&blob, &seed])?;
        Ok(reply.first().unwrap_or_default().to_vec())
    }
}

/// The same template always gives the same key.
fn make_key(device: &mut Device) -> Result<(Handle, Option<EndorsementKey>)> {
    let (no_secrets, template) = (sized(&[0; 4]), sized(&[TEMPLATE, &sized(&[0; 256])].concat()));
    let parameters = [&no_secrets[..], &template, &sized(&[]), &[0; 4]];
    let reply =
        device.send(device::CREATE_PRIMARY, &[ENDORSEMENT_HIERARCHY], &[Auth::NO_PASSWORD], &parameters)?;
    Ok((reply.handle, key_in(reply)))
}

/// `None` for a key of any other template.
fn key_in(reply: Reply) -> Option<EndorsementKey> {
    Some(EndorsementKey(reply.first()?.strip_prefix(TEMPLATE)?.get(2..)?.to_vec()))
}
