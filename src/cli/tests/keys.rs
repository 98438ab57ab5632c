use crate::cli::lease::keys::{parse, read};

const KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIPFf1woZ94YJnrcZ+kvoeJwMNjrDeS1m59ynuWD7hihl you@example.com";

#[test]
fn keys_are_read_from_a_pub_or_an_authorized_keys_file() {
    assert_eq!(parse(KEY).unwrap(), [KEY]);
    let untidy = format!("# Ours\n\n  {}  \n\u{feff}{KEY}\n", KEY.replace(' ', "\t"));
    assert_eq!(parse(&untidy).unwrap(), [KEY, KEY]);
}

#[test]
fn what_would_let_nobody_in_is_refused_and_not_repeated() {
    for (text, words) in [
        ("-----BEGIN OPENSSH PRIVATE KEY-----\nAAAAsecret".to_owned(), "private key"),
        (format!("{KEY}\nPuTTY-User-Key-File-3: AAAAsecret"), "private key"),
        ("---- BEGIN SSH2 PUBLIC KEY ----".into(), "ssh-keygen -i"),
        (format!("{KEY}\n{}", &KEY[..52]), "line 2"),
        (KEY.replace("ssh-ed25519", "ssh-rsa"), "line 1"),
        ("AAAAsecret".into(), "line 1"),
        (format!("{KEY}{KEY}"), "more than one key"),
        (format!("{KEY} {KEY}"), "more than one key"),
        ("# none".into(), "no key"),
    ] {
        let error = parse(&text).unwrap_err();
        assert!(error.contains(words) && !error.contains("secret"), "{error}");
    }
    assert!(read(KEY.as_ref()).unwrap_err().contains("the name of a file"));
}
