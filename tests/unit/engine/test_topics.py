import pytest

from tailrace import StreamsBuilder
from tailrace.config import Config
from tailrace.coordination.formats import Identity, Layout, Member, Plan
from tailrace.engine.blueprints import blueprint_for
from tailrace.engine.restore.cleanup import Cleanup
from tailrace.engine.topics.assessment import assess
from tailrace.engine.topics.settings import corrections, unsafe_settings
from tailrace.ports import TopicInfo
from tailrace.topology import TaskId

CONFIG = Config.parse({"application.id": "app", "bootstrap.servers": "k", "topic.cleanup.policy": "delete"})
REPARTITION, CHANGELOG = "app-n-repartition", "app-n-changelog"
ALL = {name: TopicInfo(2, f"id of {name}") for name in ("in", "out", REPARTITION, CHANGELOG)}
RECORDED = {name: ALL[name].id for name in (REPARTITION, CHANGELOG)}


def word_count():
    builder = StreamsBuilder()
    builder.stream("in", value=str).group_by(lambda _, word: word).count(name="n").to_stream().to("out")
    return blueprint_for(builder.build(), CONFIG)


def assessed(found, **plan):
    return assess(word_count(), CONFIG, Plan(version=1, number=1, epoch=7, **plan), found)


def without(*names):
    return {name: topic for name, topic in ALL.items() if name not in names}


def test_internal_topics_are_created_to_match_the_input_with_the_settings_they_need():
    assessment = assessed(without(REPARTITION, CHANGELOG))
    created = {topic.name: (topic.partitions, topic.config["cleanup.policy"]) for topic in assessment.create}
    assert (created, assessment.setup) == ({REPARTITION: (2, "delete"), CHANGELOG: (2, "compact")}, None)


def test_nothing_is_created_while_a_users_topic_is_missing():
    assessment = assessed(without("in", CHANGELOG))
    assert (assessment.create, [problem.reason for problem in assessment.problems]) == ((), ["TopicMissing"])


@pytest.mark.parametrize("found", [without(CHANGELOG), ALL | {CHANGELOG: TopicInfo(5, "another")}])
def test_a_recorded_changelog_is_never_replaced_and_stops_only_its_own_tasks(found):
    assessment = assessed(found, topics=RECORDED)
    assert assessment.create == ()
    assert {number: halt.reason for number, halt in assessment.setup.halts.items()} == {1: "ChangelogLost"}
    assert assessment.setup.topic_ids[CHANGELOG] == RECORDED[CHANGELOG]


def test_a_lost_repartition_topic_stops_its_writers_too():
    assert set(assessed(without(REPARTITION), topics=RECORDED).setup.halts) == {0, 1}


def test_a_recreated_input_makes_a_new_setup():
    assert assessed(ALL).setup == assessed(dict(ALL)).setup != assessed(ALL | {"in": TopicInfo(2, "another")}).setup


def test_a_wider_input_is_told_from_a_wrongly_made_internal_topic():
    wider, layout = ALL | {"in": TopicInfo(3, "id")}, Layout("f", {}, {0: 2, 1: 2}, (1,), {"in": 2})
    assert [problem.reason for problem in assessed(wider).problems] == ["TopicMismatch"]
    assert [problem.reason for problem in assessed(wider, layout=layout).problems] == ["PartitionsChanged"]


def test_a_missing_acl_is_named_before_anything_is_written():
    (problem,) = assessed(ALL | {"out": TopicInfo(1, "id", frozenset({"DESCRIBE", "READ"}))}).problems
    assert "no Write ACL on topic out" in problem.message


@pytest.mark.parametrize(
    ("topic", "settings", "wrong"),
    [
        (CHANGELOG, {"cleanup.policy": "compact", "retention.ms": "1"}, []),
        (CHANGELOG, {"cleanup.policy": "compact,delete", "retention.ms": "1"}, ["cleanup.policy", "retention.ms"]),
        (CHANGELOG, {"cleanup.policy": "delete", "retention.bytes": "9"}, ["cleanup.policy", "retention.bytes"]),
        (
            CHANGELOG,
            {"cleanup.policy": "compact", "message.timestamp.type": "LogAppendTime"},
            ["message.timestamp.type"],
        ),
        (REPARTITION, {"cleanup.policy": "delete", "retention.ms": "-1"}, []),
        (REPARTITION, {"cleanup.policy": "delete", "retention.ms": "604800000"}, ["retention.ms"]),
        (REPARTITION, {"cleanup.policy": "compact"}, ["cleanup.policy"]),
    ],
)
def test_settings_that_would_lose_records(topic, settings, wrong):
    wanted = word_count().internal_topics[topic].config
    assert unsafe_settings(settings, wanted) == wrong
    assert unsafe_settings(settings | corrections(settings, wanted), wanted) == []


TASK = TaskId(0, 0)


def plan_with(fingerprint="ours", tasks=1, **pods):
    members = tuple(Member(Identity(pod, pod), pod, fingerprint, **{role: (TASK,)}) for pod, role in pods.items())
    return Plan(version=1, number=1, epoch=1, layout=Layout(fingerprint, {}, {0: tasks}), members=members)


@pytest.mark.parametrize(
    ("plan", "deleted"),
    [
        (plan_with(there="active"), True),
        (plan_with(tasks=0), True),
        (plan_with(here="active"), False),
        (plan_with(there="active", here="standby"), False),
        (plan_with(there="standby"), False),
        (plan_with("theirs", there="active"), False),
        (None, False),
    ],
)
def test_a_directory_goes_only_after_another_pod_has_had_its_task_for_the_delay(plan, deleted):
    cleanup = Cleanup("here", "ours", delay=600)
    assert [cleanup.due(now, [TASK], plan) for now in (0, 599, 600)] == [[], [], [TASK] * deleted]


def test_any_doubt_starts_the_delay_again():
    cleanup, moved = Cleanup("here", "ours", delay=600), plan_with(there="active")
    assert [cleanup.due(now, [TASK], plan) for now, plan in ((0, moved), (300, None), (600, moved))] == [[], [], []]
