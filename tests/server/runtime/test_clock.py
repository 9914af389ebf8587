from dispatcher.server.runtime.clock import Clock


def test_the_clock_runs_on_when_the_system_s_is_set_back(monkeypatch):
    clock, times = Clock(), []
    for wall, steady in [(1000, 0), (400, 1), (401, 2), (5000, 3)]:
        monkeypatch.setattr("time.time", lambda wall=wall: wall)
        monkeypatch.setattr("time.monotonic", lambda steady=steady: steady)
        times.append(clock.now())
    assert times == [1000, 1001, 1002, 5000]
