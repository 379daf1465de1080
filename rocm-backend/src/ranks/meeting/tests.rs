use super::*;
use std::io::Write;
use std::thread;

const HOST: &str = "127.0.0.1";
const LONG: f64 = 60.;

fn free_port() -> u16 {
    let listener = TcpListener::bind((HOST, 0)).unwrap();
    listener.local_addr().unwrap().port()
}

fn meet(rank: usize, size: usize, port: u16, seconds: f64) -> thread::JoinHandle<Result<Seat>> {
    let mut rendezvous = Rendezvous::new(rank, size, HOST, port).unwrap();
    rendezvous.timeout = Duration::from_secs_f64(seconds);
    thread::spawn(move || super::meet(&rendezvous, || Ok(vec![1, 2, 3])))
}

fn error_of(meeting: thread::JoinHandle<Result<Seat>>) -> String {
    meeting.join().unwrap().err().unwrap().to_string()
}

fn connect(port: u16) -> TcpStream {
    let attempts = std::iter::repeat_with(|| TcpStream::connect((HOST, port)));
    let paced = attempts.inspect(|_| sleep(POLL)).take(6000);
    paced.flatten().next().unwrap()
}

#[test]
fn ranks_meet_at_the_given_address_alone_whatever_else_connects() {
    let port = free_port();
    let (early, first) = (meet(2, 3, port, LONG), meet(0, 3, port, LONG));
    let strangers = ["", "GET / HTTP/1.1\r\n\r\n", "{}\n", &"x".repeat(9999)].map(|text| {
        let mut stranger = connect(port);
        stranger.write_all(text.as_bytes()).unwrap();
        stranger
    });
    assert!(TcpStream::connect(("127.0.0.2", port)).is_err());
    for (meeting, rank) in [(meet(1, 3, port, LONG), 1), (early, 2), (first, 0)] {
        let seat = meeting.join().unwrap().unwrap();
        assert_eq!((seat.rank, seat.id), (rank, vec![1, 2, 3]));
    }
    drop(strangers);
}

#[test]
fn a_rank_that_never_comes_is_named() {
    // Whichever of those that did come runs out of time first.
    for seconds in [[LONG, 2.], [2., LONG]] {
        let port = free_port();
        let present = [0, 1].map(|rank| meet(rank, 3, port, seconds[rank]));
        for error in present.map(error_of) {
            assert!(error.contains("rank 2 did not come to 127.0."), "{error}");
            assert!(error.contains("timeout of 2 s"), "{error}");
        }
    }
    let alone = error_of(meet(1, 2, free_port(), 0.2));
    assert!(alone.contains("rank 0 did not answer at"), "{alone}");
}

#[test]
fn ranks_that_do_not_fit_together_all_hear_why() {
    let port = free_port();
    for error in [meet(0, 2, port, LONG), meet(1, 3, port, LONG)].map(error_of) {
        assert!(error.contains("2 for rank 0, and 3 for rank 1"), "{error}");
    }
    let port = free_port();
    for error in [0, 1, 1]
        .map(|rank| meet(rank, 3, port, LONG))
        .map(error_of)
    {
        assert!(error.contains("two processes have rank 1"), "{error}");
    }
}

#[test]
fn a_port_that_another_program_has_is_an_error_on_both_sides() {
    let other = TcpListener::bind((HOST, 0)).unwrap();
    let port = other.local_addr().unwrap().port();
    assert!(error_of(meet(0, 2, port, LONG)).contains("cannot listen on 127.0.0.1"));
    assert!(error_of(meet(1, 2, port, 0.2)).contains("did not gather all the ranks within"));
}

#[test]
fn bad_settings_are_refused_at_once() {
    for (rank, size, port, expected) in [
        (2, 2, 1, "rank 2 is not below"),
        (0, 0, 1, "from 1 to 1024 ranks"),
        (0, usize::MAX, 1, "from 1 to 1024 ranks"),
        (0, 2, 0, "port must not be 0"),
    ] {
        assert!(error_of(meet(rank, size, port, 1e18)).contains(expected));
    }
}

#[test]
fn the_id_is_made_only_once_all_have_come() {
    let host = |port, seconds| {
        let mut rendezvous = Rendezvous::new(0, 2, HOST, port).unwrap();
        rendezvous.timeout = Duration::from_secs_f64(seconds);
        thread::spawn(move || super::meet(&rendezvous, || Err(Error::collective("no id"))))
    };
    assert!(error_of(host(free_port(), 0.2)).contains("rank 1 did not come"));
    let port = free_port();
    for error in [host(port, LONG), meet(1, 2, port, LONG)].map(error_of) {
        assert!(error.contains("no id"), "{error}");
    }
}
