use super::*;

#[test]
fn every_spelling_has_one_name() {
    for (spellings, name) in [
        (
            "192.0.2.1 192.0.2.1:5000 [192.0.2.1] ::ffff:192.0.2.1 [::FFFF:c000:201]:1 192.0.2.1/32",
            "192.0.2.1",
        ),
        (
            "2001:DB8:0:0::1 [2001:db8::1] [2001:0db8::0001]:443 2001:db8::0.0.0.1 2001:db8::1/128",
            "2001:db8::1",
        ),
        ("fe80::1%eth0 [fe80::1%3] [fe80::1%25br-1.2]:65535", "fe80::1"),
        ("10.1.2.3/8 ::ffff:10.0.0.0/104", "10.0.0.0/8"),
        ("0.0.0.0/0 ::ffff:0:0/96", "0.0.0.0/0"),
        ("::/0 ::ffff:1.2.3.4/0", "::/0"),
        ("2001:db8:0:ff::2/56", "2001:db8::/56"),
        (
            "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff/127",
            "ffff:ffff:ffff:ffff:ffff:ffff:ffff:fffe/127",
        ),
    ] {
        for spelling in spellings.split(' ') {
            assert_eq!(
                IpRange::parse(spelling).map(|it| it.to_string()).as_deref(),
                Some(name),
                "{spelling}"
            );
        }
    }
}

#[test]
fn anything_else_is_no_address() {
    let bad = "ann 1.2.3 1.2.3.256 01.2.3.4 1.2.3.4: 1.2.3.4:65536 1.2.3.4:+1 1.2.3.4%1 1.2.3.4,5.6.7.8 [::1 ::1] \
               [::1]x [::1]: ::1% ::1%a]b :80 [] 1.2.3.4/33 ::/129 ::/+1 1.2.3.4/ [::1]/64 1.2.3.4:5/8 é::1";
    for text in bad.split(' ').chain(["", " 1.2.3.4", "::1\n"]) {
        assert_eq!(IpRange::parse(text), None, "{text:?}");
    }
    for (text, is_meant) in [
        ("10.0.0.0/33", true),
        ("300.0.0.0/-1", true),
        ("1:::/64", true),
        ("1.2.3.4/login", false),
        ("2026/12", false),
    ] {
        assert_eq!(IpRange::is_meant_by(text), is_meant, "{text}");
    }
}
