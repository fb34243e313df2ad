"""What `status` says while the disk fails under the store's main file."""

import errno

import mqttstash as ms
from support import until
from support.processes import python

SCRIPT = """
    import os, threading
    from mqttstash.cli import main
    from support import faults

    def follow_orders():
        while order := os.read(0, 100):
            faults.fail("*.duckdb", int(order))
            print(f"errno {int(order)}.")

    faults.fail("*.duckdb", int(sys.argv.pop(1)))
    threading.Thread(target=follow_orders, daemon=True).start()
    sys.exit(main())
"""


def test_a_main_file_that_cannot_be_written_is_unhealthy_until_it_can(service, spawn, with_faults):
    service.start('[broker]\nport = 0\nrules = [{ topic = "#", stash = "all" }]').stop()
    service.process = spawn(python(SCRIPT, errno.EIO, "record", "--config", service.file), env=with_faults)
    service.process.said("ready")
    with ms.Client(f"mqtt://127.0.0.1:{service.port}") as client:
        for number in range(5):
            client.publish("a", str(number), qos=1)
            status = service.status()
            assert not status["healthy"]
            assert "main file" in status["problems"][0]
            assert "Input/output error" in status["problems"][0]
    assert "Input/output error" in service.command("status").stdout
    service.process.tell(0)
    until(lambda: service.status()["healthy"], 60)
    service.stop()
    with ms.Store(service.store) as store:
        assert [message.text for message in store["all"].read()] == list("01234")
