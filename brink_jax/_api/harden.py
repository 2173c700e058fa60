"""`brink harden`."""

from typing import TYPE_CHECKING

from .._base.errors import InputError
from .command import command
from .groups import DATA, FeatureOptions, ModelOptions, SearchOptions, Seeded, TestOptions, ToFile
from .options import Numbers, option, positive

if TYPE_CHECKING:
    from .._results import Outcome


class Options(SearchOptions, FeatureOptions, ModelOptions, TestOptions, Seeded, ToFile):
    epochs: int = option(
        0,
        "N",
        "For HDC, further passes over the findings it misses. For a network, passes in a round; "
        "with 0, enough for 200 steps.",
        low=0,
    )
    rounds: int = option(
        0,
        "N",
        "Rounds of fuzzing and of training, for HDC against the certificate's margin. With 0, the "
        "findings are added once, as in the paper.",
        low=0,
    )
    eps: Numbers | None = option(
        None,
        "E",
        "The region of those rounds, as for certify; for HDC by default 8/255. A network is "
        "trained on its interval bounds there.",
        low=0,
    )
    l0: int | None = option(None, "K", "How many entries change in it; for text 1.", low=0)
    learning_rate: float | None = option(
        None, "R", "For a network; by default 0.001.", parse=positive
    )


@command(
    model="An HDC model, an ONNX network, or one of Brink's.",
    data=DATA,
    figures=("accuracy_before", "accuracy_after"),
)
def harden(model: str, data: str, options: Options) -> "Outcome":
    """Retrain a model on half of its findings, and attack it with the rest and afresh."""
    import hdc_jax

    from .._commands import harden as work
    from .._commands.fuzz.features import with_features
    from .._commands.fuzz.work import make_fuzzer
    from .._models.classifier import image_size
    from .._models.levels import open_models, subject_of

    (loaded,) = open_models([model], **options.of_model)
    inputs, test = options.read(data, fit=image_size(loaded)), options.read_test()
    subject = with_features(subject_of(loaded, inputs, data, options.first), options.features)
    fuzzer = make_fuzzer(subject, **options.of_search)
    rounds, mending = None, None
    if isinstance(loaded, hdc_jax.Model):
        if options.learning_rate is not None:
            raise InputError("--learning-rate does not apply to an HDC model")
        rounds = work.Rounds.checked(
            subject, options.rounds, options.eps, options.l0, options.epochs
        )
    elif options.l0 is not None:
        raise InputError("--l0 applies only to an HDC model; give a network --eps")
    else:
        from .._commands.train.fine_tuning import FineTuner

        mending = FineTuner(
            subject.model,
            eps=options.eps,
            learning_rate=options.learning_rate,
            **options.given("rounds", "epochs", "seed"),
        )
    assert isinstance(fuzzer, hdc_jax.Fuzzer)  # No model of strings can be trained.
    return work.run(
        loaded,
        subject,
        fuzzer,
        options.out,
        test=test,
        rounds=rounds,
        mending=mending,
        **options.given("epochs", "seed"),
    )
