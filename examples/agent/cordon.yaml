# The workspace is staged, and there is no network and no secret.
version: 1
name: agent
sandbox_tools: [shell, read_file, write_file, edit_file, list_files, search]
