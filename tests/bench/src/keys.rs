//! Many different RSA keys, quickly: each pair of a few primes is one. They are no secret to each other.

use rsa::pkcs8::{EncodePrivateKey, EncodePublicKey, LineEnding};
use rsa::traits::{PrivateKeyParts, PublicKeyParts};

pub struct Key {
    pub pkcs8: Vec<u8>,
    pub public: String,
}

pub fn keys(count: usize) -> Vec<Key> {
    let mut primes: Vec<rsa::BoxedUint> = Vec::new();
    while primes.len() * primes.len().saturating_sub(1) / 2 < count {
        let key = rsa::PrivateKey::new(&mut rand::rng(), 2048).unwrap();
        primes.extend(key.primes().iter().map(|prime| prime.clone().get()));
    }
    let pairs: Vec<_> = (0..primes.len()).flat_map(|p| (0..p).map(move |q| (p, q))).take(count).collect();
    in_parallel(&pairs, |&(p, q)| {
        let key = rsa::PrivateKey::from_p_q(primes[p].clone(), primes[q].clone(), 65_537_u32.into()).unwrap();
        assert_eq!(key.n().bit_width(), 2048);
        let public = key.as_public_key().to_public_key_pem(LineEnding::LF).unwrap();
        Key { pkcs8: key.to_pkcs8_der().unwrap().as_bytes().into(), public }
    })
}

pub fn in_parallel<A: Sync, B: Send>(items: &[A], make: impl Fn(&A) -> B + Sync) -> Vec<B> {
    let share = items.len().div_ceil(std::thread::available_parallelism().unwrap().get());
    std::thread::scope(|scope| {
        let threads: Vec<_> = items
            .chunks(share)
            .map(|items| scope.spawn(|| items.iter().map(&make).collect::<Vec<_>>()))
            .collect();
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    })
}
