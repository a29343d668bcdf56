version: 1
name: sample
