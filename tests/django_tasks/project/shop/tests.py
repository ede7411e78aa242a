"""The project's own tests, for `manage.py test`."""

from django.tasks import default_task_backend
from django.tasks.exceptions import TaskResultDoesNotExist
from django.test import TestCase, TransactionTestCase

from shop import tasks


class InATransaction(TestCase):
    def test_drain_runs_only_this_tests_tasks(self):
        result = tasks.place_order.enqueue("tea")
        assert default_task_backend.drain() == 2
        result.refresh()
        assert tasks.echo.get_result(result.return_value).task == tasks.echo
        with self.assertRaises(TaskResultDoesNotExist):
            tasks.echo.get_result(f"{'a' * 20}.default")


class WithCommits(TransactionTestCase):
    def test_a_task_is_left_behind(self):
        tasks.echo.enqueue("left behind")
