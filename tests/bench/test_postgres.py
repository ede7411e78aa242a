def test_the_benchmark_runs_both_queues_and_accounts_for_their_servers(installed, run):
    ours, theirs = run("postgres", "cycle-batch", "--rounds", "1", "--seconds", "0.5").tables[1]["data"]
    assert (ours["run"]["server"], theirs["run"]["server"]) == ("qd", "table")
    assert ours["run"]["messages"] and theirs["run"]["messages"]
    assert ours["daemon_cpu_s"] > 0 == theirs["daemon_cpu_s"] and theirs["database_cpu_s"] > 0
