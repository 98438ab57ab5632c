use crate::report::split_link;

#[test]
fn only_a_web_address_at_the_end_is_a_link() {
    let link = "https://aap.example.com/#/jobs/playbook/7/output";
    assert_eq!(split_link(link), ("", Some(link.into())));
    assert_eq!(split_link(&format!("No disk. {link}")), ("No disk.", Some(link.into())));
    for message in ["", "see javascript:alert(1)", "file:///etc/hosts", "https://a.example is down"] {
        assert_eq!(split_link(message), (message, None));
    }
}
