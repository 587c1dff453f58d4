use super::*;
use crate::policy::{Access, KeyType};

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
}

#[test]
fn an_address_that_only_carries_an_ipv4_client_is_that_client() {
    let client = |text| IpRange::parse(text).unwrap().client().to_string();
    let carriers = "64:ff9b::192.0.2.1 64:ff9b:1::c000:201 64:ff9b:1:fffe::192.0.2.1 ::192.0.2.1 ::ffff:0:192.0.2.1 \
                    2002:c000:201:7::9 2001:0:4136:e378:8000:63bf:3fff:fdfe";
    for carrier in carriers.split(' ') {
        assert_eq!(client(carrier), "192.0.2.1", "{carrier}");
    }
    for itself in
        ["::", "::1", "2001:db8::c000:201", "2001:db8::5efe:c000:201", "2002::/16", "32.2.0.1"]
    {
        assert_eq!(client(itself), itself);
    }
}

#[test]
fn a_mangled_address_is_refused_where_it_would_match_nobody() {
    let fits = |key| [None, Some(KeyType::TEXT)].map(|it| Access::key_for(key, it).is_ok());
    let nowhere = "192.0.2.0/24\r|192.0.2.0/24 ; SBL1|192.0.2.1\r| 192.0.2.1|\u{feff}192.0.2.1|192.0.2.1#spam|\
                   \"192.0.2.1\",|2001:db8::1\u{a0}|10.0.0.0/33|300.0.0.0/-1|1:::/64|192.0.2.0/255.255.255.0";
    for key in nowhere.split('|') {
        assert_eq!(fits(key), [false, false], "{key:?}");
    }
    let only_as_text = "192.0.2.256|192.000.002.001|192.0.2.*|192.0.*|192.0.2/24|192.0.2.1-192.0.2.9|192.0.2.0/|\
                        192.0.2.1, 192.0.2.2|192.0.2.0 /24|192.0.2[.]1|deny 192.0.2.0/24;|2001:db8:::1|192.0.2.1:70000";
    for key in only_as_text.split('|') {
        assert_eq!(fits(key), [false, true], "{key:?}");
    }
    let anywhere = "ann |1.2.3.4/login|192.0.2.1:/login|2026/12|1.2.3|app-1.2.3.4|00:1a:2b:3c:4d:5e|09:15:42|std::io";
    for key in anywhere.split('|') {
        assert_eq!(fits(key), [true, true], "{key:?}");
    }
}
