"""Scoring only the replies, which makes training quicker on a CPU, with SmolVLM-256M itself."""

import pytest
from tiny_model import colour_task

from mapreason import evaluation, training
from mapreason.training import job as _job

pytestmark = pytest.mark.model


def test_the_loss_and_its_gradient_are_as_in_plain_trl(tmp_path, monkeypatch):
    import torch
    import trl

    from mapreason.training import trainers

    start, rows = evaluation.TransformersModel(image_size=64), colour_task(tmp_path, [0]).to_dict("records")
    settings = training.Sft(lora={"targets": [], "connector": True, "dropout": 0})
    job, found = _job.Job(start, settings, rows, [], None, 0, tmp_path, False, 0), []
    for saving in (lambda: None, trainers._score_replies_only):
        with monkeypatch.context() as patch:
            patch.setattr(trl.trainer.utils, "_use_triton", lambda device: False)
            patch.setattr(trainers, "_score_replies_only", saving)
            trainer = trainers.build_trainer(job)
            batch = trainer.data_collator([trainer.train_dataset[row] for row in (0, 1, 0)])
            loss = trainer.compute_loss(trainer.model, batch)
        trained = [weight for weight in trainer.model.parameters() if weight.requires_grad]
        found.append((loss.item(), torch.cat([each.flatten() for each in torch.autograd.grad(loss, trained)])))
    (plain_loss, plain), (loss, gradient) = found
    assert loss == pytest.approx(plain_loss, rel=1e-4) and (gradient - plain).norm() < plain.norm() / 1000
