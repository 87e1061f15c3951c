"""Solvers that only dial out."""

from small_plans import lanes_and_merges


def test_solvers_with_no_port_share_a_job(fleet):
    blueprint, model = lanes_and_merges()
    nodes = [fleet.hire(each).start() for each in ("verify", "solve", "solve")]
    fleet.wait(lambda: all((r := each.report()) and r.is_taking_work for each in nodes))
    market = fleet.post(blueprint)
    fleet.finish(market, 100)
    for each in nodes: print(each.log.read_text(), each.report())
    assert 0
