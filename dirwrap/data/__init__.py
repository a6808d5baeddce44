"""Read users' tables into batches of rows, write tables back, and save wrappers.

A table passes through these steps. Start reading at `table`.

1. `table.Table` holds the user's data and options.
2. A `sources.Source` opens the data and yields it in pieces. `formats` has the file formats.
3. `discovery` works out the table's `schema.Schema`: how the black box's output is laid out
   (`layouts`), and which names are classes (`classes`). `feature_choice` adds the features.
4. A `reader.Reader` turns each piece into a `Batch`, with `parsing`, `layouts.evidence`,
   `features` and `text`.

`header` and `fields` find columns by name. `values`, `cells` and `numeric` convert cells.
`destinations` and `atomic` make writing safe, and `model_file` and `migrations` save wrappers.
"""
