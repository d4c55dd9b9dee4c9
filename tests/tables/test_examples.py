import numpy as np
import pytest

from jaxbandits._tables.examples import read_examples, read_log, read_payoffs


@pytest.fixture
def write(tmp_path):
    def write(text):
        (tmp_path / "t.csv").write_text(text, "utf-8")
        return tmp_path / "t.csv"

    return write


@pytest.mark.parametrize(
    "text, label, header",
    [
        ("size,kind,colour\n1.5,e,red\n-2,p,?\n.25,p,red\n", "kind", True),
        ("\ufeffMy mushrooms\n\nSize;KIND;colour;\r\n1,5;e;red;\r\n;;;\r\n-2;p;?;\r\n0,25;p;red;\r\n", "kind", True),
        (",size,kind,colour\n0,1.5,e,red\n1,-2,p,?\n2,.25,p,red\n", "kind", True),
        ("Target,kind,\nsize,kind,colour\n1.5,e,red\n\ufeffSize,Kind,Colour\n\u22122,p,?\n.25,p,red\n", "kind", True),
        ("1.5,e,red\n-2,p,?\n.25,p,red\n", "2", False),
        ("Mushrooms, 2020\n\n1,5;e;red\n-2;p;?\n\n0,25;p;red", "2", False),
        ("1.5\te\tred\n-2\tp\t?\n.25\tp\tred\n", "2", False),
    ],
)
def test_examples_as_people_save_them(write, text, label, header):
    frame, labels = read_examples(write(text), label, header, "utf-8-sig", None)
    assert labels == ["e", "p", "p"] and frame.to_numpy().tolist() == [[1.5, "red"], [-2, "?"], [0.25, "red"]]


@pytest.mark.parametrize(
    "text, label, header, message",
    [
        ("x,y\n1,a\n2,b\n?,a\n", "y", True, r"line 4: x is '\?', not a number"),
        ("x,y\n1,a\n2,\n", "y", True, "line 3: y is empty"),
        ("x,y\n1,spam\n2,Spam\n", "y", True, "may be one y or two"),
        ("x;y\n1.500;a\n2;b\n", "y", True, "could be 1.5 or 1500"),
        ("y\na\n", "y", True, "no column but"),
        ("1,a,b\n2,b,c\n3,c\n", "2", False, "line 3: the row has 2 of 3"),
        ("1,a\n2,b,c\n3,c,d\n", "2", False, "line 1: the row has 2 of 3"),
        ("x,y\n10%,a\n20,b\n", "y", True, "line 3: x is '20', among percentages"),
        ("x,y\nred,1\nRed,2\n", "y", True, "may be one x or two"),
        ("x,y\nred,1\nblue,1.0\n", "y", True, "may be one y or two"),
        ("y,x\na,red\nExported today\n", "y", True, "line 3: the row has 1 of 2"),
        ("kind,colour\n" + "a,red\nb,blue\n" * 10, "1", False, "line 1: the row shares no label"),
        ("id,y\n" + "".join(f"user {i},a\n" for i in range(20)), "y", True, "their own id"),
        ("1,a\n2,b\n", "class", False, "columns 1 to 2"),
    ],
)
def test_bad_examples(write, text, label, header, message):
    with pytest.raises(ValueError, match=message):
        read_examples(write(text), label, header, "utf-8", None)


def test_a_log_and_payoffs(write):
    arms, rewards = read_log(write("Version;Paid\nA;TRUE\nB;2,5\nA;false\n"), "version", "paid", "utf-8", None)
    assert arms == ["A", "B", "A"]
    np.testing.assert_array_equal(rewards, [1, 2.5, 0])
    payoffs = read_payoffs(write("Label,Action,Reward\nP,eat,5\nP,eat,-35\nE,eat,5\n"), ["e", "p"], "utf-8", None)
    assert payoffs == {"p": {"eat": [5, -35]}, "e": {"eat": [5]}}


@pytest.mark.parametrize(
    "read, text, message",
    [
        (
            lambda path: read_log(path, "a", "r", "utf-8", None),
            "a,r\nx,1\ny,1\nTotal,2\n",
            "line 4: 'Total' looks like",
        ),
        (lambda path: read_log(path, "r", "R", "utf-8", None), "a,r\nx,1\n", "named twice"),
        (
            lambda path: read_payoffs(path, ["p"], "utf-8", None),
            "label,action,reward\npp,eat,1\n",
            "line 2: no example",
        ),
        (lambda path: read_payoffs(path, ["p"], "utf-8", None), "label,action,reward,odds\np,eat,1,2\n", "'odds'"),
    ],
)
def test_bad_logs_and_payoffs(write, read, text, message):
    with pytest.raises(ValueError, match=message):
        read(write(text))
