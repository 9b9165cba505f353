"""Which revisions can read the app's plan, from what pods have said of it and of themselves.

A later release of Tailrace raises the plan's version before it stores what an earlier one would misread. A pod of the
earlier one then refuses to start, so replacing a working pod with it could only stop the app. What a pod reads depends
on its image, which the status remembers after the pod has gone.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from tailrace_operator.objects.revision import Revision
from tailrace_operator.plan.observation import Observation
from tailrace_operator.plan.pods import reports
from tailrace_operator.status import KnownImage

_IMAGES_KEPT = 8


@dataclass(frozen=True)
class PlanVersions:
    plan: int | None
    """None until a pod has said."""
    _highest: Mapping[str, int]
    """By image, the oldest first."""
    _images: Mapping[str, str]
    """By revision, for those that the app may run."""
    _described: str

    @classmethod
    def of(cls, seen: Observation, described: Revision) -> "PlanVersions":
        status = seen.status
        previous = None if status.rollout is None else status.rollout.previous_revision
        in_use = {status.revision, status.stable_revision, previous, *(pod.revision for pod in seen.pods)}
        stored = filter(None, map(seen.revision, in_use - {described.name}))
        images = {revision.name: revision.image for revision in (described, *stored)}
        highest = {each.image: each.highest_plan_version for each in status.images or ()}
        # A tag may have been pushed again, so the newest pod has the last word.
        for pod in sorted(seen.pods, key=lambda pod: pod.created):
            if pod.report is not None and pod.revision in images:
                highest[images[pod.revision]] = pod.report.highest_plan_version
        versions = (status.plan_version, *(report.plan_version for report in reports(seen.pods)))
        return cls(max(filter(None, versions), default=None), highest, images, described.name)

    def cleared(self) -> "PlanVersions":
        """After a reset has cleared the state, which lets any release read the plan again."""
        return replace(self, plan=None)

    def shuts_out(self, revision: str) -> bool:
        """Only the spec's own revision is tried on an image that has never said what it reads."""
        highest = self._highest.get(self._images.get(revision, ""))
        if highest is None and revision == self._described:
            return False
        return (highest or 1) < (self.plan or 1)

    def first_reader(self, *revisions: str | None) -> str | None:
        stored = (each for each in filter(None, revisions) if each in self._images)
        return next((each for each in stored if not self.shuts_out(each)), None)

    def explain(self, revision: str) -> str:
        return (
            f"The app's plan has version {self.plan}, which the release of Tailrace in {self._images.get(revision)} "
            "cannot read. Use an image with a later release, or go back with a reset that clears the state."
        )

    def to_remember(self) -> list[KnownImage] | None:
        """The images in use, and those with an earlier release, to which the spec may be reverted."""
        latest, in_use = max(self._highest.values(), default=1), set(self._images.values())
        kept = [(image, highest) for image, highest in self._highest.items() if image in in_use or highest < latest]
        return [
            KnownImage(image=image, highest_plan_version=highest) for image, highest in kept[-_IMAGES_KEPT:]
        ] or None
