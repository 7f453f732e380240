"""The content-addressed cache: verified archives, unpacked trees and bytecode."""
