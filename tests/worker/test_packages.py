import json

from pipeline.worker.packages import installed


def test_a_package_from_a_repository_is_known_by_its_commit(tmp_path):
    for name, origin in [("My_Lib", {"vcs_info": {"commit_id": "abc123"}}), ("local", {"dir_info": {}})]:
        folder = tmp_path / f"{name}-1.0.dist-info"
        folder.mkdir()
        (folder / "METADATA").write_text(f"Name: {name}\nVersion: 1.0\n")
        (folder / "direct_url.json").write_text(json.dumps(origin))
    assert installed([str(tmp_path)]) == {"my-lib": "1.0@abc123", "local": "1.0"}
