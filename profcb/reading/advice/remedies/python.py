"""Calls of Python, NumPy, pandas and the frameworks that are slow where people put them."""

from dataclasses import replace

from profcb.reading.advice.remedies.entry import Aside, At, Remedy

# Any finding whose place is a line of Python.
OF_LINES = (
    "slow_python",
    "slowdown",
    "slow_startup",
    "outlier_step",
    "eager_mode",
    "slow_input",
    "slow_validation",
)

# What is assigned is also one of the parts that are joined, perhaps without its oldest rows.
_PART = r" *(?P=name)(\[[^][]*\])? *"
_ACCUMULATES = (
    r"^(?P<name>[\w.]+(\[.*?\])?) *= .*\b"
    rf"(append\((.*,)?{_PART}[,)]|(concat\w*|[vhd]?stack)\([^([]*[(\[]({_PART},|.*,{_PART}[])]))"
)
_TO_TENSOR = (
    r"^(jax\.numpy\.(as)?array|tensorflow\.(.*\.)?(constant|convert_to_tensor|from_tensor))"
)
_DRAWS = "if it draws other random numbers"

_OF_CALLS = (
    Remedy(
        "append_to_frame",
        OF_LINES,
        "A DataFrame grows by `concat` or `loc`",
        "Each time, pandas copies all rows. Collect them in a list, and make one DataFrame after "
        "the loop.",
        {"call": r"^pandas\.", "code": rf"{_ACCUMULATES}|\.loc\[len\("},
        saves=(0.9,),
    ),
    Remedy(
        "append_to_array",
        (*OF_LINES, "retracing"),
        "An array or a tensor grows by `append`, `concatenate` or `vstack`",
        "Each call copies all of `{name}`. Collect the parts in a list, and concatenate once after "
        "the loop.",
        {"code": _ACCUMULATES, "repeats": (True, None)},
        saves=(0.95,),
    ),
    Remedy(
        "filter_frame_again",
        OF_LINES,
        "A DataFrame is searched for each key",
        "Each search reads every row. Group `{name}` once with groupby(), or index it, and look "
        "the keys up in that.",
        {"call": r"^pandas\.", "code": r"(?P<name>\w+)(\.loc)?\[\(?(\w+\.)?(?P=name)\W.*(==|isin)"},
        saves=(0.9,),
    ),
    Remedy(
        "apply_to_rows",
        OF_LINES,
        "pandas runs a function for each row",
        "pandas builds an object for each row. Compute on whole columns, or loop over zip() of "
        "their arrays.",
        {"call": r"^pandas\.", "code": r"\.(apply|iterrows)\(|\brow\b"},
        saves=(0.9,),
    ),
    Remedy(
        "loop_over_frame",
        OF_LINES,
        "A loop works on each row of a DataFrame",
        "This runs once for each row. Stack the column into one array, and compute on all rows at "
        "once.",
        {"loops": r"\.(iterrows|itertuples)\(", "in_framework": False, "waits": False},
        saves=(0.9,),
        is_for_all_lines=True,
    ),
    Remedy(
        "index_frame_by_row",
        OF_LINES,
        "A DataFrame is indexed row by row",
        "pandas is slow for single rows. Take the columns out once with to_numpy(), and index "
        "those arrays.",
        {"call": r"^pandas\..*__(get|set)item__", "repeats": True},
        saves=(0.9,),
    ),
    Remedy(
        "index_deque",
        OF_LINES,
        "A deque is indexed or sampled",
        "A deque walks to each element from its nearer end. Keep `{name}` in a list or in arrays, "
        "and overwrite the oldest entry when it is full.",
        {"typed": r"^(?=.*(>\[|sample\(|list\(|choice)).*?(?P<name>[\w.]+)<[^>]*deque"},
        saves=(0.95,),
    ),
    Remedy(
        "shift_list",
        OF_LINES,
        "A list is changed at its front",
        "That moves every other element. Use a collections.deque, or overwrite the oldest entry.",
        {"code": r"\.pop\(0\)|\.insert\(0,|^del [\w.]+\[0\]|^(?P<n>[\w.]+) = (?P=n)\[(1|-\w+):\]"},
        saves=(0.95,),
    ),
    Remedy(
        "search_list",
        OF_LINES,
        "A list is searched again and again",
        "Each search reads `{name}` from its start. Build a set or a dict from it once, and look "
        "things up in that.",
        {
            "typed": r"(?P<name>[\w.]+)<[^>]*\b(list|sorted)\b[^>]*>(\.(index|count)\(|(?![\[.(]))",
            "code": r"\.(index|count)\(|\b(if|while|and|or)\b.* in ",
        },
        saves=(0.95,),
    ),
    Remedy(
        "draw_without_replacement",
        OF_LINES,
        "`np.random.choice` draws a few of many",
        "This shuffles the whole population for each draw. np.random.default_rng().choice() does "
        "not, and nor does randint().",
        {
            "code": r"np\.random\.choice\(.*(replace *= *|, )False|permutation\(.*\)\[:",
            "repeats": True,
        },
        saves=(0.95,),
        changes="a little, since it draws other random numbers",
    ),
    Remedy(
        "draw_with_weights",
        OF_LINES,
        "`choice` with `p=` is called for each draw",
        "Each call checks and sums all the weights. Draw many at once with size=, or keep their "
        "cumsum() and use searchsorted().",
        {"code": r"\.choice\(.*\bp *=", "repeats": True},
        saves=(0.9,),
        changes=_DRAWS,
    ),
    Remedy(
        "numpy_loops_in_python",
        OF_LINES,
        "`np.vectorize` or `apply_along_axis`",
        "This is a Python loop. Use NumPy's own functions on the whole array, with axis= or "
        "np.where.",
        {"call": r"^numpy\.(vectorize|apply_along_axis|frompyfunc)"},
        saves=(0.9,),
    ),
    Remedy(
        "one_hot_from_eye",
        OF_LINES,
        "One-hot labels are made for many classes",
        "Keep the labels as integers, and use the sparse form of the loss, such as "
        "sparse_categorical_crossentropy.",
        {"code": r"\b(eye|identity)\(.*\)\[|to_categorical\("},
        saves=(0.95,),
    ),
    Remedy(
        "convert_whole_history",
        OF_LINES,
        "A whole list is converted or summed in each turn",
        "Each call goes through all of `{name}`. Keep a running total, or an array that is filled "
        "in place, or take only the part that is needed.",
        {
            "typed": r"\b((as)?array|stack|mean|sum|std|max|min|median|sorted|DataFrame)\("
            r"(?P<name>[\w.]+)<[^>]*\b(list|deque)\b[^>]*>[,)]",
            "grows": True,
        },
        saves=(0.9,),
    ),
    Remedy(
        "convert_whole_array",
        OF_LINES,
        "A whole array is converted to take a batch from it",
        "This converts all of `{name}` each time. Convert it once before the loop, or take the "
        "batch first.",
        {
            "code": r"(?P<name>[\w.]+)(?:(?<=array)\([\w.]+\)|\.(astype|to_numpy|copy)\([^()]*\)"
            r"|\.values)\[",
            "repeats": True,
        },
        saves=(0.95,),
    ),
    Remedy(
        "lists_to_tensor",
        OF_LINES,
        "Nested lists are converted to a tensor",
        "Python lists are converted number by number. Pass a NumPy array, as np.array(...), and if "
        "possible make that once.",
        {"call": _TO_TENSOR, "sends_ops": False},
        saves=(0.9,),
    ),
    Remedy(
        "load_model_again",
        OF_LINES,
        "A model is loaded in a loop",
        "If it is the same model each time, load it once, before the loop, and keep it.",
        {
            "code": r"\b(load_model|saved_model\.load|from_pretrained)\(",
            "repeats": True,
            "uses_loop_variable": False,
        },
        saves=(0.95,),
    ),
    Remedy(
        "read_file_again",
        OF_LINES,
        "A whole file is read or unpacked in a loop",
        "If it is the same file each time, read it once and keep the result. An array in a .npz "
        "file is unpacked anew at each access.",
        {
            "call": r"^(numpy\.(load|genfromtxt|NpzFile|_?read)|pandas\.read_|(pickle|json|joblib)"
            r"\.load|scipy.*loadmat)",
            "repeats": True,
            "waits": False,
        },
        saves=(0.9,),
    ),
    Remedy(
        "parse_text",
        OF_LINES,
        "`np.genfromtxt` parses a large file",
        "It parses in Python. pandas.read_csv() is several times as fast, and a copy that is saved "
        "with np.save() loads at once.",
        {"call": r"^numpy\.genfromtxt"},
        saves=(0.8,),
    ),
    Remedy(
        "read_chunked_rows",
        OF_LINES,
        "Rows are read from an HDF5 or Zarr file",
        "Each read looks up and unpacks whole chunks. Load the data into memory once, as with "
        "`array = dataset[:]`, and take batches from there.",
        {
            "call": r"^(h5py|tables|zarr|netCDF4|h5netcdf)\..*(getitem|read)",
            "repeats": True,
            "waits": False,
        },
        saves=(0.9,),
    ),
    Remedy(
        "deep_copy",
        OF_LINES,
        "`copy.deepcopy` in a loop",
        "deepcopy visits every object in Python. Copy only what changes, as with array.copy() or "
        "dict(state).",
        {"call": r"^copy\.deepcopy", "repeats": True},
        saves=(0.9,),
    ),
    Remedy(
        "collect_garbage",
        OF_LINES,
        "`gc.collect` or `clear_session` in a loop",
        "A collection visits every object of the process. Leave it out, or run it seldom.",
        {"code": r"\b(gc\.collect|clear_session)\(", "repeats": True},
    ),
    Remedy(
        "new_pool",
        OF_LINES,
        "A pool of processes is made in a loop",
        "Starting and ending processes is slow. Make the pool once, before the loop.",
        {"code": r"\b(Pool|ProcessPoolExecutor)\(", "repeats": True},
        saves=(0.9,),
    ),
    Remedy(
        "adapt_each_column",
        OF_LINES,
        "`adapt` reads the data once for each layer",
        "Each adapt() makes its own pass over the data. Read the data once, and give each layer "
        "its vocabulary, or its mean and variance.",
        {"code": r"\.adapt\(", "repeats": True},
        saves=(0.9,),
    ),
    Remedy(
        "adapt_unbatched",
        OF_LINES,
        "`adapt` takes examples one at a time",
        "adapt() pays for each element of a dataset. If it gets single examples, give it large "
        "batches, or an array.",
        {"code": r"\.adapt\("},
        saves=(0.9,),
    ),
    Remedy(
        "count_by_reading",
        OF_LINES,
        "A dataset is read to learn its length",
        "This makes every element only to count it. Use len() or cardinality() of the dataset, or "
        "count its source.",
        {"code": r"\blen\(list\(|sum\(1 for "},
    ),
    Remedy(
        "restart_iterator",
        OF_LINES,
        "`next(iter(dataset))` in a loop",
        "Each iter() starts the pipeline again. Call it once, before the loop, and take each batch "
        "from it with next().",
        {"code": r"next\(iter\(|\.take\(1\)", "repeats": True, "runs_again": True},
        saves=(0.9,),
        changes="unless each pass is shuffled anew, since it then goes through the data",
    ),
    Remedy(
        "copy_weights",
        OF_LINES,
        "Weights go through `get_weights` and `set_weights` in a loop",
        "That copies each variable through NumPy. Assign the variables to each other inside one "
        "compiled function.",
        {"code": r"\.[gs]et_weights\(", "repeats": True},
        saves=(0.85,),
    ),
    Remedy(
        "update_jax_array",
        OF_LINES,
        "`.at[].set()` outside `jit`",
        "Outside jit, each update copies the whole array. Fill a NumPy array instead, or update it "
        "in a jitted function with donate_argnums.",
        {"code": r"\.at\[.*\]\.(set|add)\(", "repeats": True},
        saves=(0.9,),
    ),
    Remedy(
        "split_module_once",
        OF_LINES,
        "`nnx.jit` walks a model in each call",
        "nnx.jit walks the model's objects in Python on each call. Split it once with nnx.split(), "
        "and merge it inside a function under jax.jit.",
        {"call": r"^flax\.(Jit\w*\.__call__|\w*jit_wrapper)", "repeats": True},
        saves=(0.9,),
    ),
    Remedy(
        "index_tensor",
        OF_LINES,
        "A tensor is indexed or iterated from Python",
        "Each element that Python takes out of a tensor runs ops of its own. Convert the tensor "
        "once with np.asarray(), and index that or pass it on.",
        {"indexes": True},
        saves=(0.9,),
    ),
    Remedy(
        "loop_over_elements",
        OF_LINES,
        "A Python loop handles an array's elements one by one",
        "Each turn pays Python's cost for a few numbers. Compute on the whole array at once, with "
        "slices, fancy indexing or broadcasting.",
        {
            "typed": r"<[^>]*numpy\.[^>]*>\[[a-z]\w?(\]\[|, *)[a-z]",
            "repeats": True,
            "in_framework": False,
        },
        saves=(0.9,),
    ),
    Remedy(
        "nested_loops",
        OF_LINES,
        "Nested Python loops compute",
        "Each turn of these loops pays Python's cost for a few numbers. Compute on whole arrays "
        "with NumPy, by broadcasting or fancy indexing.",
        {"in_nested_loops": True, "call": False, "code": r"\[", "waits": False, "in_steps": False},
        saves=(0.9,),
        is_for_all_lines=True,
    ),
    Remedy(
        "shuffle_whole_data",
        OF_LINES,
        "The data itself is shuffled in each epoch",
        "That moves all the data. Shuffle a list of indices, and take each batch by those.",
        {"code": r"\bshuffle\(|^(?P<n>[\w.]+)\b.*= (?P=n)\[\w+\]|\.sample\(frac", "repeats": True},
        saves=(0.9,),
        changes=_DRAWS,
    ),
    Remedy(
        "score_each_step",
        OF_LINES,
        "scikit-learn scores each batch",
        "Its checks of the input outweigh a small batch. Keep the predictions, and score them once "
        "an epoch.",
        {"call": r"^sklearn\..*(score|matrix|report|curve|loss|error)", "often": "step"},
        saves=(0.9,),
    ),
    Remedy(
        "draw_each_time",
        OF_LINES,
        "matplotlib draws during training",
        "Draw once at the end, or only now and then.",
        {"call": r"^(matplotlib|seaborn)\.", "repeats": True},
        saves=(0.9,),
        also=(
            Aside(
                {"call": "savefig"},
                "Clear a figure after saving it, or each save draws all that came before.",
            ),
        ),
    ),
    Remedy(
        "write_each_time",
        OF_LINES,
        "Summaries or logs are written in each step",
        "Write every hundredth step or so, and flush seldom.",
        {"code": r"\bsummary\.\w+\(|\.flush\(|\bprint\(|\.to_csv\(|\.log\w*\(", "often": "step"},
        saves=(0.9,),
    ),
    Remedy(
        "save_each_time",
        OF_LINES,
        "A model or its results are saved in a loop",
        "Save less often, such as every tenth time. A crash then loses more.",
        {"code": r"\b(save\w*|dump)\(", "repeats": True},
        saves=(0.9,),
    ),
    Remedy(
        "predict_in_hook",
        OF_LINES,
        "A callback calls `predict` on small data",
        "Give predict() all the data in one call, or call predict_on_batch(), which has no set-up.",
        {"set_up_of": "predict"},
        "model.predict_on_batch(x)",
        saves=("set_up_share",),
        fix_at=At.LINE,
    ),
    Remedy(
        "python_in_model",
        OF_LINES,
        "Python runs inside the model",
        "Rewrite it with {framework} ops, so that the step need not call back into Python.",
        {"in_model": True},
        saves=(0.9,),
    ),
    Remedy(
        "thread_holds_gil",
        OF_LINES,
        "Another thread holds the GIL",
        "Run it less often, or in another process.",
        {"holds_gil": True, "is_python": False},
        saves=(0.8,),
    ),
)

# The line of a stage of ops, or of a built-in callback, does not run what it seems to.
REMEDIES = tuple(replace(each, when={**each.when, "is_not_python": False}) for each in _OF_CALLS)
