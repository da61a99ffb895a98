"""A Dask cluster of worker processes on this machine."""

import contextlib
import os

import distributed


@contextlib.contextmanager
def cluster_that_loses_a_worker(folder, after=0):
    """A client. The first worker that starts a part, once it has started `after`, is killed."""

    class DiesOnce(distributed.WorkerPlugin):
        started = 0

        def transition(self, key, start, finish, **_):
            if finish == "executing" and key.startswith("run_part"):
                self.started += 1
                with contextlib.suppress(FileExistsError):
                    if self.started > after:
                        (folder / "died").mkdir()
                        os._exit(1)

    settings = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster,
        distributed.Client(cluster) as client,
    ):
        client.register_plugin(DiesOnce())
        yield client
    assert (folder / "died").exists()
