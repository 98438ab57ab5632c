//! The public keys in the file of `--ssh-key`.

use std::path::Path;

use base64::{Engine, engine::general_purpose::STANDARD};

use crate::{cli::manifest, text::sanitize};

/// Each type of key that the playbooks take, and how many fields it is encoded in.
const TYPES: [(&str, usize); 7] = [
    ("ssh-ed25519", 2),
    ("ssh-rsa", 3),
    ("ecdsa-sha2-nistp256", 3),
    ("ecdsa-sha2-nistp384", 3),
    ("ecdsa-sha2-nistp521", 3),
    ("sk-ssh-ed25519@openssh.com", 3),
    ("sk-ecdsa-sha2-nistp256@openssh.com", 4),
];

/// No error repeats what is in the file.
pub fn read(path: &Path) -> Result<Vec<String>, String> {
    let name = path.to_string_lossy();
    if is_private(&name) || name.starts_with("ssh-") && name.contains(' ') {
        return Err("--ssh-key takes the name of a file, such as ~/.ssh/id_ed25519.pub, and not the key itself".into());
    }
    let text = manifest::text(path).map_err(|error| format!("cannot read it: {error}"));
    text.and_then(|text| parse(&text)).map_err(|problem| format!("--ssh-key {}: {problem}", sanitize(&name)))
}

pub fn is_private(text: &str) -> bool {
    text.contains("PRIVATE KEY") || text.contains("PuTTY-User-Key-File")
}

/// One key a line, as in a `.pub` or an `authorized_keys` file.
pub fn parse(text: &str) -> Result<Vec<String>, String> {
    if is_private(text) {
        return Err(
            "this is a private key, which must stay with you; give its public half, the file that ends in .pub".into(),
        );
    } else if text.contains("BEGIN SSH2 PUBLIC KEY") {
        return Err("this key is in PuTTY's export format; `ssh-keygen -i -f FILE` converts it".into());
    }
    let lines = text.lines().map(sanitize_line).enumerate();
    let keys = lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#')).map(|(index, line)| {
        // What `cat` makes of files that lack their last line end. The second key would pass for a comment.
        if line.split(' ').skip(2).any(|word| TYPES.iter().any(|(kind, _)| is_public_key(&format!("{kind} {word}")))) {
            return Err(format!("line {} holds more than one key; give each a line of its own", index + 1));
        }
        is_public_key(&line).then_some(line).ok_or_else(|| {
            format!(
                "line {} is not a whole public key; expected one such as `ssh-ed25519 AAAA… you@example.com`",
                index + 1
            )
        })
    });
    let keys: Vec<_> = keys.collect::<Result<_, _>>()?;
    if keys.is_empty() { Err("it holds no key".into()) } else { Ok(keys) }
}

/// A large RSA key is longer than what `sanitize` keeps.
fn sanitize_line(line: &str) -> String {
    let words = line.split(|c: char| c.is_whitespace() || c.is_control() || c == '\u{feff}');
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}

/// A key that was cut short would let nobody in, and show that only after the installation.
fn is_public_key(line: &str) -> bool {
    let mut words = line.split(' ');
    let (Some(kind), Some(Ok(bytes))) = (words.next(), words.next().map(|encoded| STANDARD.decode(encoded))) else {
        return false;
    };
    let (mut rest, mut fields) = (&bytes[..], Vec::new());
    while let Some((length, tail)) = rest.split_first_chunk()
        && let Some((field, tail)) = tail.split_at_checked(u32::from_be_bytes(*length) as usize)
    {
        fields.push(field);
        rest = tail;
    }
    rest.is_empty() && TYPES.contains(&(kind, fields.len())) && fields[0] == kind.as_bytes()
}
